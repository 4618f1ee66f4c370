package dev.redisguard.spring;

import dev.redisguard.spring.client.Writes;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.springframework.cache.interceptor.CacheErrorHandler;

/** Puts and evictions in one cache, to be sent together. The last change of a key counts. */
final class Changes {

    private record Put(Object value, Type type, long ticket) {}

    private final GuardCache cache;
    private final CacheErrorHandler errorHandler;
    private final Map<String, Put> puts = new LinkedHashMap<>();
    private final Set<String> evictions = new HashSet<>();
    private final Set<String> softEvictions = new HashSet<>();
    private boolean cleared;

    /** Without an error handler, failures are thrown. */
    Changes(GuardCache cache, CacheErrorHandler errorHandler) {
        this.cache = cache;
        this.errorHandler = errorHandler;
    }

    /** The value is encoded late, because a flush may yet change it, as it does a JPA entity's version. */
    void put(String key, Object value, Type type, long ticket) {
        evictions.remove(key);
        softEvictions.remove(key);
        puts.put(key, new Put(value, type, ticket));
    }

    void evict(String key) {
        puts.remove(key);
        evictions.add(key);
    }

    void softEvict(String key) {
        if (puts.containsKey(key)) {
            evict(key);
        } else {
            softEvictions.add(key);
        }
    }

    void clear() {
        cleared = true;
        evictInsteadOfPuts();
    }

    void evictInsteadOfPuts() {
        evictions.addAll(puts.keySet());
        puts.clear();
    }

    boolean covers(String key) {
        return cleared || puts.containsKey(key) || evictions.contains(key) || softEvictions.contains(key);
    }

    /** Tries every change, even after one has failed. */
    void apply() {
        Writes writes = cache.keyspace().writes();
        List<RuntimeException> failures = new ArrayList<>(0);
        if (cleared) {
            attempt(writes::clear, failures);
        }
        puts.forEach((key, put) -> attempt(() -> writes.put(key, encodeOrEvict(key, put), put.ticket), failures));
        if (!evictions.isEmpty()) {
            attempt(() -> writes.evict(evictions, false), failures);
        }
        if (!softEvictions.isEmpty()) {
            attempt(() -> writes.evict(softEvictions, true), failures);
        }
        if (failures.isEmpty()) {
            return;
        }
        if (errorHandler == null) {
            throw failures.get(0);
        }
        errorHandler.handleCacheEvictError(failures.get(0), cache, "(after a commit)");
    }

    private byte[] encodeOrEvict(String key, Put put) {
        try {
            return cache.values().encode(put.value, put.type);
        } catch (GuardException failure) {
            evictions.add(key);
            throw failure;
        }
    }

    private static void attempt(Runnable write, List<RuntimeException> failures) {
        try {
            write.run();
        } catch (GuardException failure) {
            failures.add(failure);
        }
    }
}
