package dev.redisguard.tests;

import java.util.List;
import java.util.Optional;
import java.util.function.Supplier;
import org.springframework.cache.annotation.Cacheable;

/** A method whose result type only a subclass knows. */
abstract class Repository<T> {

    @Cacheable(cacheNames = "shapes", key = "#id")
    Optional<List<T>> inherited(long id, Supplier<List<T>> body) {
        return Optional.of(body.get());
    }
}
