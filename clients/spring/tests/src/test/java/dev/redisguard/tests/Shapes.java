package dev.redisguard.tests;

import com.fasterxml.jackson.annotation.JsonIgnore;
import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonSubTypes;
import com.fasterxml.jackson.annotation.JsonTypeInfo;
import java.math.BigDecimal;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;

/** Cached methods with all kinds of keys and results. */
@CacheConfig(cacheNames = "shapes")
class Shapes extends Repository<Shapes.Order> {

    @JsonInclude(JsonInclude.Include.NON_NULL)
    record Order(long id, BigDecimal total, OffsetDateTime placed, Optional<String> note, String coupon) {}

    @JsonTypeInfo(use = JsonTypeInfo.Id.NAME)
    @JsonSubTypes(@JsonSubTypes.Type(Circle.class))
    interface Shape {}

    record Circle(int radius) implements Shape {}

    static class Account {

        private String name;

        @JsonIgnore
        private String passwordHash;

        Account named(String newName) {
            name = newName;
            passwordHash = "hash of " + newName;
            return this;
        }

        public String getGreeting() {
            return "Hello " + name;
        }
    }

    static class Admin extends Account {}

    @Cacheable(key = "#id")
    Map<Long, List<Order>> nested(long id, Supplier<Map<Long, List<Order>>> body) {
        return body.get();
    }

    @Cacheable(key = "#id")
    CompletableFuture<Optional<Order>> later(long id, Supplier<Optional<Order>> body) {
        return CompletableFuture.completedFuture(body.get());
    }

    @Cacheable(key = "#id")
    List<Shape> shapes(long id, Supplier<List<Shape>> body) {
        return body.get();
    }

    @Cacheable(key = "#id")
    Account account(long id, Supplier<Account> body) {
        return body.get();
    }

    @Cacheable(key = "#id")
    Object anything(long id, Supplier<Object> body) {
        return body.get();
    }

    @CachePut(key = "#id")
    Object put(long id, Object value) {
        return value;
    }
}
