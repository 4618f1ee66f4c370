package dev.redisguard.spring;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Read;
import java.lang.reflect.Type;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.util.Assert;

/** A read of many keys. It fills all its leases before it waits for another's, so two batches cannot deadlock. */
final class BatchLookup<K> {

    private final GuardCache cache;
    private final Keyspace keyspace;
    private final Call call;
    private final Type type;
    private final Function<Set<K>, ? extends Map<K, ?>> loader;
    private final Map<String, K> wanted = new LinkedHashMap<>();
    private final Map<String, Lookup> lookups = new HashMap<>();
    private final Map<String, Object> found = new HashMap<>();

    BatchLookup(GuardCache cache, Call call, Type type, Function<Set<K>, ? extends Map<K, ?>> loader) {
        this.cache = cache;
        this.keyspace = cache.keyspace();
        this.call = call;
        this.type = type;
        this.loader = loader;
    }

    /** The values that exist, in the order of their ids. */
    Map<K, Object> getAll(Collection<K> ids) {
        Map<K, String> keys = new LinkedHashMap<>();
        Region region = cache.region();
        for (K id : ids) {
            Key key = region.key(id);
            keys.put(id, key.name());
            wanted.put(key.name(), id);
            lookups.put(key.name(), new Lookup(cache, call, key, type));
        }
        readUntilDone();
        Map<K, Object> values = new LinkedHashMap<>();
        keys.forEach((id, key) -> values.compute(id, (same, none) -> found.get(key)));
        return values;
    }

    private void readUntilDone() {
        Long deadline = null;
        Map<String, Read> awaited = Map.of();
        while (!wanted.isEmpty()) {
            long began = System.nanoTime();
            Map<String, Read> reads = read(awaited);
            awaited = Map.of();
            if (!settle(reads) && !wanted.isEmpty()) {
                deadline = deadline != null
                        ? deadline
                        : began + keyspace.settings().maxWait().toNanos();
                String key = wanted.keySet().iterator().next();
                Lookup lookup = lookups.get(key);
                awaited = Map.of(key, lookup.join(lookup.await(reads.get(key), began, deadline)));
            }
        }
    }

    private Map<String, Read> read(Map<String, Read> awaited) {
        List<String> unread = wanted.keySet().stream()
                .filter(key -> !awaited.containsKey(key) && !lookups.get(key).mustBypass())
                .toList();
        Map<String, Read> reads = keyspace.readAll(unread);
        reads.forEach((key, read) -> call.own(key, read.lease()));
        reads.putAll(awaited);
        wanted.keySet().forEach(key -> reads.putIfAbsent(key, Read.UNGUARDED));
        return reads;
    }

    /** Takes the answers and loads what falls to us. True if the remaining keys should be read again at once. */
    private boolean settle(Map<String, Read> reads) {
        Map<String, K> missing = new LinkedHashMap<>();
        Map<String, K> stale = new LinkedHashMap<>();
        boolean discarded = false;
        for (String key : List.copyOf(wanted.keySet())) {
            Read read = reads.get(key);
            if (read.refusal() != null && !read.isDown() && lookups.get(key).shouldWait(read)) {
                continue;
            }
            try {
                ValueWrapper value = lookups.get(key).accept(read, true);
                K id = wanted.remove(key);
                if (value == null) {
                    missing.put(key, id);
                    continue;
                }
                found.put(key, value.get());
                if (read.lease() != null) {
                    stale.put(key, id);
                }
            } catch (Lookup.Discarded undecodable) {
                discarded = true;
            }
        }
        if (!stale.isEmpty()) {
            cache.refresh(call, stale.keySet(), refresh -> load(refresh, stale));
        }
        if (!missing.isEmpty()) {
            loadWithinCap(missing, reads);
        }
        return discarded || !missing.isEmpty();
    }

    private void loadWithinCap(Map<String, K> missing, Map<String, Read> reads) {
        String down = missing.keySet().stream()
                .filter(key -> reads.get(key).isDown())
                .findAny()
                .orElse(null);
        if (down != null) {
            Lease permit = keyspace.outageLease();
            if (permit == null) {
                throw lookups.get(down).unavailable(Reason.OUTAGE);
            }
            call.own(down, permit);
        }
        found.putAll(load(call, missing));
    }

    private Map<String, Object> load(Call owner, Map<String, K> ids) {
        Map<K, ?> loaded = owner.load(() -> loader.apply(new LinkedHashSet<>(ids.values())));
        Assert.state(loaded != null, "A batch loader must return a map, not null");
        Map<String, Object> values = new HashMap<>();
        ids.forEach((key, id) -> {
            values.put(key, loaded.get(id));
            lookups.get(key).ownedBy(owner).fill(loaded.get(id));
        });
        return values;
    }
}
