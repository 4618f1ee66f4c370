package dev.redisguard.tests;

import dev.redisguard.spring.CachePurge;
import dev.redisguard.spring.CacheTags;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.slf4j.MDC;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** Methods whose tags depend on the caller, on arguments that they change, and on results of every shape. */
@CacheConfig(cacheNames = "expressions")
public class Expressions {

    /** Nothing carries it to other threads. */
    public static final ThreadLocal<String> TENANT = new ThreadLocal<>();

    private static final String OWN = "T(dev.redisguard.tests.Expressions).TENANT.get()";
    private static final String OF_RESULT = OWN + " + ':' + #result";
    private static final String OF_EACH = "#result.![" + OWN + " + ':' + #this]";

    /** The MDC is carried, and this reads it only once there is a result. */
    private static final String CARRIED = "T(dev.redisguard.tests.Expressions).inRequest(#result)";

    public static String inRequest(Object row) {
        return MDC.get("request") + ":" + row;
    }

    @Cacheable(key = "#id")
    @CacheTags({OWN, OF_RESULT, CARRIED})
    CompletableFuture<Optional<Long>> findLater(long id, CompletableFuture<Optional<Long>> body) {
        return body;
    }

    @Cacheable(key = "#id")
    @CacheTags({OWN, OF_RESULT, CARRIED})
    Mono<Long> findMono(long id, Mono<Long> body) {
        return body;
    }

    @Cacheable(key = "#id")
    @CacheTags({OWN, OF_EACH, "#result.![T(dev.redisguard.tests.Expressions).inRequest(#this)]"})
    Flux<Long> findFlux(long id, Flux<Long> body) {
        return body;
    }

    @CachePurge(tags = {OWN, OF_RESULT, CARRIED})
    CompletableFuture<Optional<Long>> changeLater(CompletableFuture<Optional<Long>> body) {
        return body;
    }

    @CachePurge(tags = {OWN, OF_RESULT, CARRIED})
    Mono<Long> changeMono(Mono<Long> body) {
        return body;
    }

    @CacheEvict(cacheNames = "items", key = "#result")
    @CachePurge(tags = {OWN, OF_EACH, "#result.![T(dev.redisguard.tests.Expressions).inRequest(#this)]"})
    Flux<Long> changeFlux(Flux<Long> body) {
        return body;
    }

    @CachePurge(tags = "'row:' + #result", condition = "#result != null")
    Optional<Long> changeOptional(long id) {
        return Optional.of(id);
    }

    @Cacheable(key = "#id")
    @CacheTags("#rows.!['row:' + #this]")
    String findDraining(long id, List<Long> rows) {
        rows.clear();
        return "value";
    }

    @CachePurge(tags = "'row:' + #row.get()")
    void move(AtomicLong row, long to) {
        row.set(to);
    }

    @CachePurge(tags = {"'row:' + #first", "#absent.length()", "'row:' + #last"})
    @CachePurge(tags = "'row:' + #unsure", condition = "#absent.isEmpty()")
    void changeSloppily(long first, String absent, long last, long unsure) {}

    @CachePurge(tags = "'row:' + #id", condition = "#id < 0")
    void changeNothing(long id) {}

    @CacheEvict(cacheNames = "items", key = "#id")
    @CachePut(cacheNames = "others", key = "#id")
    @CachePurge(tags = "'row:' + #id")
    CompletableFuture<String> writeLater(long id, CompletableFuture<String> body) {
        return body;
    }

    @CacheEvict(cacheNames = "items", key = "#id")
    @CachePut(cacheNames = "others", key = "#id")
    @CachePurge(tags = "'row:' + #id")
    Mono<String> writeMono(long id, Supplier<Mono<String>> body) {
        return body.get();
    }

    @CacheEvict(cacheNames = "items", key = "#id", beforeInvocation = true)
    Future<String> writeAfterEvicting(long id, CompletableFuture<String> body) {
        return body;
    }

    @CachePut(key = "#id")
    @CacheTags("'row:' + #row.get()")
    String insert(long id, AtomicLong row) {
        row.set(id);
        return "value";
    }

    @Cacheable(key = "T(dev.redisguard.tests.Expressions).inRequest(#id)")
    Mono<Long> findInRequest(long id) {
        return Mono.just(id);
    }

    @Cacheable
    Long order(String tenant, long id) {
        return Support.newId();
    }

    @CachePurge(cacheNames = "expressions", prefix = "{#tenant}")
    void changeTenant(String tenant) {}
}
