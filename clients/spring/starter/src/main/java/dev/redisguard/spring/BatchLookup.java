package dev.redisguard.spring;

import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Pipeline;
import dev.redisguard.spring.client.Read;
import dev.redisguard.spring.client.Terms;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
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
    private final Map<String, CompletableFuture<Read>> waits = new HashMap<>();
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
        long began = System.nanoTime();
        Terms terms = null;
        while (!wanted.isEmpty()) {
            List<String> refused = settle(read());
            if (!refused.isEmpty()) {
                long deadline =
                        System.nanoTime() + keyspace.settings().maxWait().toNanos();
                terms = terms != null ? terms : new Terms(call.depth(), began, deadline);
                keyspace.awaitAll(refused, terms)
                        .forEach((key, wait) -> waits.put(key, lookups.get(key).own(wait)));
            }
            if (!wanted.isEmpty() && waits.size() == wanted.size()) {
                lookups.get(wanted.keySet().iterator().next()).join(nextWork());
            }
        }
    }

    /** Completes when all waits have ended, or one has ended in anything but a plain answer. */
    private CompletableFuture<Object> nextWork() {
        CompletableFuture<Object> work = new CompletableFuture<>();
        AtomicInteger left = new AtomicInteger(waits.size());
        waits.values()
                .forEach(wait -> wait.whenComplete((read, failure) -> {
                    if (left.decrementAndGet() == 0 || read == null || !read.answered() || read.lease() != null) {
                        work.complete(null);
                    }
                }));
        return work;
    }

    /** Reads the keys that are not awaited, and takes what the waits have brought. */
    private Map<String, Read> read() {
        Map<String, Read> reads = new HashMap<>();
        List<String> unread = new ArrayList<>();
        for (String key : wanted.keySet()) {
            Lookup lookup = lookups.get(key);
            if (!waits.containsKey(key) && lookup.mustBypass()) {
                reads.put(key, Read.UNGUARDED);
            } else if (!waits.containsKey(key)) {
                unread.add(key);
            } else if (waits.get(key).isDone()) {
                Read read = lookup.join(waits.remove(key));
                reads.put(key, read.isDown() ? read : lookup.unlessRefused(read));
            }
        }
        reads.putAll(keyspace.readAll(unread, call.depth()));
        List<String> down =
                reads.keySet().stream().filter(key -> reads.get(key).isDown()).toList();
        if (!down.isEmpty()) {
            reads.putAll(keyspace.claim(down, call.depth()));
        }
        reads.forEach((key, read) -> call.own(key, read.lease()));
        down.stream()
                .filter(key -> reads.get(key).isDown())
                .forEach(key -> lookups.get(key).unlessRefused(reads.get(key)));
        return reads;
    }

    /** Takes the answers and loads what falls to us. Returns the keys to wait for. */
    private List<String> settle(Map<String, Read> reads) {
        Map<String, K> missing = new LinkedHashMap<>();
        Map<String, K> stale = new LinkedHashMap<>();
        List<String> refused = new ArrayList<>();
        for (String key : wanted.keySet().stream().filter(reads::containsKey).toList()) {
            Read read = reads.get(key);
            if (read.refusal() != null && lookups.get(key).shouldWait(read.refusal())) {
                refused.add(key);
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
                // It is read again.
            }
        }
        if (!stale.isEmpty()) {
            cache.refresh(call, stale.keySet(), refresh -> load(refresh, stale));
        }
        if (!missing.isEmpty()) {
            found.putAll(load(call, missing));
        }
        return refused;
    }

    private Map<String, Object> load(Call owner, Map<String, K> ids) {
        Map<K, ?> loaded = owner.load(() -> loader.apply(new LinkedHashSet<>(ids.values())));
        Assert.state(loaded != null, "A batch loader must return a map, not null");
        Map<String, Object> values = new HashMap<>();
        Pipeline.run(() -> ids.forEach((key, id) -> {
            values.put(key, loaded.get(id));
            lookups.get(key).ownedBy(owner).fill(loaded.get(id));
            // A null that is not cached must not be held while the batch waits for another.
            Optional.ofNullable(owner.disown(key)).ifPresent(Lease::release);
        }));
        return values;
    }
}
