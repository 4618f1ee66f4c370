package dev.redisguard.spring;

import dev.redisguard.spring.client.Entry;
import dev.redisguard.spring.client.Invalidation;
import dev.redisguard.spring.client.Invalidations;
import java.lang.reflect.Type;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.support.NullValue;
import org.springframework.cache.support.SimpleValueWrapper;

/** Puts, evictions and purges, to be sent together. The last change of a key counts. */
final class Changes {

    /**
     * The value is encoded late, because a flush may yet change it, as it does a JPA entity's version.
     *
     * @param since when the write to the origin began, or null if the value follows none
     */
    record Put(Region region, Key key, Object value, Type type, Tags tags, Long since) {

        Invalidation eviction() {
            return region.eviction(key.name(), false);
        }
    }

    private final Invalidations invalidations;
    private final Map<String, Put> puts = new LinkedHashMap<>();
    private final Map<String, Invalidation> evictions = new HashMap<>();
    private final Set<Invalidation> purges = new LinkedHashSet<>();

    Changes(Invalidations invalidations) {
        this.invalidations = invalidations;
    }

    void put(Put put) {
        evictions.remove(put.key.name());
        puts.put(put.key.name(), put);
    }

    void add(Invalidation invalidation) {
        if (invalidation.isPurge()) {
            purges.add(invalidation);
            return;
        }
        Put replaced = puts.remove(invalidation.subject());
        evictions.merge(
                invalidation.subject(),
                replaced == null ? invalidation : replaced.eviction(),
                (earlier, later) -> earlier.soft() ? later : earlier);
    }

    void evictInsteadOfPuts() {
        List.copyOf(puts.values()).forEach(put -> add(put.eviction()));
    }

    ValueWrapper pendingPut(String key) {
        Put put = puts.get(key);
        return put == null || isPurged(key)
                ? null
                : new SimpleValueWrapper(put.value instanceof NullValue ? null : put.value);
    }

    boolean covers(String key) {
        return puts.containsKey(key) || evictions.containsKey(key) || isPurged(key);
    }

    /** Tries every change, even after one has failed. */
    void apply() {
        try {
            for (Put put : List.copyOf(puts.values())) {
                GuardCache cache = put.region.cache();
                Entry entry = cache.entries().toStore(put.key, put.value, put.type, put.tags);
                if (entry != null && cache.keyspace().put(put.eviction(), entry, put.since)) {
                    puts.remove(put.key.name());
                }
            }
        } finally {
            evictInsteadOfPuts();
            invalidations.send(
                    Stream.concat(evictions.values().stream(), purges.stream()).toList());
        }
    }

    private boolean isPurged(String key) {
        return !purges.isEmpty() && purges.stream().anyMatch(purge -> purge.mayCover(key));
    }
}
