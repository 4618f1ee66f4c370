package dev.redisguard.spring;

import dev.redisguard.spring.client.Entry;
import dev.redisguard.spring.client.Writes;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;

/** Puts and evictions in one cache, to be sent together. The last change of a key counts. */
final class Changes {

    private record Put(Key key, Object value, Type type, long ticket) {}

    private final GuardCache cache;
    private final String prefix;
    private final CacheErrorHandler errorHandler;
    private final Map<String, Put> puts = new LinkedHashMap<>();
    private final Set<String> evictions = new HashSet<>();
    private final Set<String> softEvictions = new HashSet<>();
    private boolean cleared;

    /** Without an error handler, failures are thrown. */
    Changes(Region region, CacheErrorHandler errorHandler) {
        this.cache = region.cache();
        this.prefix = region.prefix();
        this.errorHandler = errorHandler;
    }

    /** The value is encoded late, because a flush may yet change it, as it does a JPA entity's version. */
    void put(Key key, Object value, Type type, long ticket) {
        evictions.remove(key.name());
        softEvictions.remove(key.name());
        puts.put(key.name(), new Put(key, value, type, ticket));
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

    ValueWrapper pendingPut(String key) {
        Put put = puts.get(key);
        return put == null ? null : new SimpleValueWrapper(put.value instanceof NullValue ? null : put.value);
    }

    boolean covers(String key) {
        return cleared && key.startsWith(prefix)
                || puts.containsKey(key)
                || evictions.contains(key)
                || softEvictions.contains(key);
    }

    /** Tries every change, even after one has failed. */
    void apply() {
        Writes writes = cache.keyspace().writes();
        List<RuntimeException> failures = new ArrayList<>(0);
        if (cleared) {
            attempt(() -> writes.clear(prefix), failures);
        }
        puts.values().forEach(put -> attempt(() -> putOrEvict(writes, put), failures));
        if (!evictions.isEmpty()) {
            attempt(() -> writes.evict(prefix, evictions, false), failures);
        }
        if (!softEvictions.isEmpty()) {
            attempt(() -> writes.evict(prefix, softEvictions, true), failures);
        }
        if (failures.isEmpty()) {
            return;
        }
        if (errorHandler == null) {
            throw failures.get(0);
        }
        errorHandler.handleCacheEvictError(failures.get(0), cache, "(after a commit)");
    }

    private void putOrEvict(Writes writes, Put put) {
        Entry entry = cache.entries().toStore(put.key, put.value, put.type);
        if (entry == null) {
            evictions.add(put.key.name());
        } else {
            writes.put(prefix, put.key.name(), entry, put.ticket);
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
