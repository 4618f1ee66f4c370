package dev.redisguard.tests;

import dev.redisguard.spring.CachePurge;
import dev.redisguard.spring.CacheTags;
import java.util.List;
import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Lists of ids, tagged with each, and the writes that purge them. */
@CacheConfig(cacheNames = "search")
class Lists {

    @Cacheable(key = "#query")
    @CacheTags({"'query:' + #query", "#result?.!['row:' + #this]"})
    List<Long> find(String query, Supplier<List<Long>> body) {
        return body.get();
    }

    @Cacheable(key = "#query")
    @CacheTags("#result.!['row:' + #this]")
    Flux<Long> findFlux(String query, Flux<Long> body) {
        return body;
    }

    @Cacheable(key = "#query")
    @CacheTags("'row:' + #result.get(0)")
    List<Long> findByFirst(String query, Supplier<List<Long>> body) {
        return body.get();
    }

    @CachePut(key = "#query")
    @CacheTags("#result.!['row:' + #this]")
    List<Long> save(String query, List<Long> rows) {
        return rows;
    }

    @CachePurge(tags = "'row:' + #id")
    void change(long id, Runnable body) {
        body.run();
    }

    @CachePurge(tags = "'row:' + #result", condition = "#result > 0")
    Mono<Long> changeMono(Mono<Long> body) {
        return body;
    }

    @CacheEvict(
            cacheNames = {"items", "others"},
            key = "#id")
    @CachePurge(tags = "'row:' + #id")
    void changeWithItem(long id) {}

    @CachePurge(cacheNames = "search", prefix = "#tenant + ':'")
    void changeTenant(long tenant) {}
}
