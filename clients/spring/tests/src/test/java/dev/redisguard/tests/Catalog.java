package dev.redisguard.tests;

import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Annotated methods whose bodies the tests supply. */
@CacheConfig(cacheNames = "items")
class Catalog {

    static String key(long id) {
        return "guard:items::" + id;
    }

    @Cacheable(key = "#id")
    String find(long id, Supplier<String> body) {
        return body.get();
    }

    @Cacheable(key = "#id", sync = true)
    String findSync(long id, Supplier<String> body) {
        return body.get();
    }

    @Cacheable(key = "#id", unless = "#result == 'skip'")
    String findUnless(long id, Supplier<String> body) {
        return body.get();
    }

    @Cacheable(key = "#id")
    String findChecked(long id, Callable<String> body) throws Exception {
        return body.call();
    }

    @Cacheable(key = "#id")
    Optional<String> findOptional(long id, Supplier<String> body) {
        return Optional.ofNullable(body.get());
    }

    @Cacheable(
            cacheNames = {"items", "others"},
            key = "#id")
    String findInTwo(long id, Supplier<String> body) {
        return body.get();
    }

    @Cacheable(cacheNames = "impatient", key = "#id")
    String findImpatiently(long id, Supplier<String> body) {
        return body.get();
    }

    @Cacheable(cacheNames = "stale", key = "#id")
    String findOrStale(long id, Supplier<String> body) {
        return body.get();
    }

    @Cacheable(key = "#id")
    CompletableFuture<String> findLater(long id, Supplier<CompletableFuture<String>> body) {
        return body.get();
    }

    @Cacheable(key = "#id", sync = true)
    CompletableFuture<String> findLaterSync(long id, Supplier<CompletableFuture<String>> body) {
        return body.get();
    }

    @Cacheable(key = "#id")
    Mono<String> findMono(long id, Mono<String> body) {
        return body;
    }

    @Cacheable(cacheNames = "lists", key = "#id")
    Flux<Long> findFlux(long id, Flux<Long> body) {
        return body;
    }

    @Cacheable(cacheNames = "lists", key = "#id")
    Publisher<Long> findPublisher(long id, Publisher<Long> body) {
        return body;
    }

    @Cacheable(key = "#id")
    CompletionStage<String> findStage(long id, Supplier<String> body) {
        return CompletableFuture.supplyAsync(body);
    }

    @CachePut(key = "#id")
    String save(long id, Supplier<String> body) {
        return body.get();
    }

    @CacheEvict(key = "#id")
    void change(long id, Runnable body) {
        body.run();
    }

    @CacheEvict(key = "#id")
    Mono<String> changeMono(long id, Mono<String> body) {
        return body;
    }

    @CacheEvict(key = "#id", beforeInvocation = true)
    void changeAfterEvicting(long id, Runnable body) {
        body.run();
    }

    @CacheEvict(key = "#id")
    void evict(long id) {}

    @CacheEvict(allEntries = true)
    void evictAll() {}
}
