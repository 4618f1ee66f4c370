package dev.redisguard.spring;

import java.lang.reflect.Type;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiFunction;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.core.ParameterizedTypeReference;

/**
 * The caches without annotations. It shares their keys, settings and rules for transactions.
 *
 * <p>A read throws {@link GuardUnavailableException} when it has no value and may not load one. In a cache with a
 * {@code stale} or {@code ahead} window, it returns the old value at once and runs its loader on another thread.
 */
public final class GuardTemplate {

    private final GuardCacheManager caches;

    public GuardTemplate(GuardCacheManager caches) {
        this.caches = caches;
    }

    /** The cached value, or else the loader's. Null stands for "no such row", and is cached too. */
    public <T> T get(String cache, Object id, Class<T> type, Supplier<? extends T> loader) {
        return get(cache, id, type, loader, value -> null);
    }

    /** As {@link #get(String, Object, Class, Supplier)}, with the tags of what was loaded, which may be null. */
    public <T> T get(
            String cache,
            Object id,
            Class<T> type,
            Supplier<? extends T> loader,
            Function<T, Collection<String>> tags) {
        return read(caches.cache(cache), id, type, loader, tags);
    }

    /** As {@link #get(String, Object, Class, Supplier)}, for a generic type. */
    public <T> T get(String cache, Object id, ParameterizedTypeReference<T> type, Supplier<? extends T> loader) {
        return get(cache, id, type, loader, value -> null);
    }

    /** As {@link #get(String, Object, Class, Supplier, Function)}, for a generic type. */
    public <T> T get(
            String cache,
            Object id,
            ParameterizedTypeReference<T> type,
            Supplier<? extends T> loader,
            Function<T, Collection<String>> tags) {
        return read(caches.cache(cache), id, type.getType(), loader, tags);
    }

    /**
     * The values that exist, in the order of their ids. The loader gets the ids that this caller must load, all at
     * once, and leaves out those with no row. It is called again only to take over from another caller.
     */
    public <K, V> Map<K, V> getAll(String cache, Collection<K> ids, Class<V> type, Function<Set<K>, Map<K, V>> loader) {
        return getAll(cache, ids, type, loader, (id, value) -> null);
    }

    /** As {@link #getAll(String, Collection, Class, Function)}, with the tags of each id and its value, or null. */
    public <K, V> Map<K, V> getAll(
            String cache,
            Collection<K> ids,
            Class<V> type,
            Function<Set<K>, Map<K, V>> loader,
            BiFunction<K, V, Collection<String>> tags) {
        return readAll(caches.cache(cache), ids, type, loader, tags);
    }

    /** As {@link #getAll(String, Collection, Class, Function)}, for a generic type. */
    public <K, V> Map<K, V> getAll(
            String cache, Collection<K> ids, ParameterizedTypeReference<V> type, Function<Set<K>, Map<K, V>> loader) {
        return getAll(cache, ids, type, loader, (id, value) -> null);
    }

    /** As {@link #getAll(String, Collection, Class, Function, BiFunction)}, for a generic type. */
    public <K, V> Map<K, V> getAll(
            String cache,
            Collection<K> ids,
            ParameterizedTypeReference<V> type,
            Function<Set<K>, Map<K, V>> loader,
            BiFunction<K, V, Collection<String>> tags) {
        return readAll(caches.cache(cache), ids, type.getType(), loader, tags);
    }

    /** Stores a value. Outside a transaction this cannot see a race with another writer, so prefer {@link #evict}. */
    public void put(String cache, Object id, Object value) {
        caches.cache(cache).put(id, value);
    }

    /** As {@link #put(String, Object, Object)}, with tags. */
    public void put(String cache, Object id, Object value, Collection<String> tags) {
        caches.cache(cache).put(id, value, (same, stored) -> tags);
    }

    /** Invalidates an entry. Call it after every write to the origin, inserts included. */
    public void evict(String cache, Object id) {
        caches.cache(cache).evict(id, false);
    }

    /** Invalidates entries in one round trip. It tries them all, whichever fail. */
    public void evictAll(String cache, Collection<?> ids) {
        GuardCache target = caches.cache(cache);
        Region region = target.region();
        region.writer(target.newCall())
                .invalidate(ids.stream()
                        .flatMap(id -> region.evicting(id, false).stream())
                        .toList());
    }

    /** Ends an entry's freshness, but lets readers have it for its stale window while one of them refreshes it. */
    public void softEvict(String cache, Object id) {
        caches.cache(cache).evict(id, true);
    }

    /** Invalidates every entry with one of these tags, in all caches, and fences loads that turn out to have one. */
    public void purgeTags(String... tags) {
        purge(tags, false);
    }

    /** As {@link #purgeTags}, in the manner of {@link #softEvict}. */
    public void softPurgeTags(String... tags) {
        purge(tags, true);
    }

    /** Invalidates every entry whose id starts with a prefix, and every such load in flight. */
    public void purgePrefix(String cache, String prefix) {
        caches.cache(cache).purge(prefix, false);
    }

    /** As {@link #purgePrefix(String, String)}, for the keys whose first arguments are these. */
    public void purgePrefix(String cache, List<?> leadingArguments) {
        caches.cache(cache).purge(leadingArguments, false);
    }

    /** As {@link #purgePrefix(String, String)}, in the manner of {@link #softEvict}. */
    public void softPurgePrefix(String cache, String prefix) {
        caches.cache(cache).purge(prefix, true);
    }

    /** As {@link #purgePrefix(String, List)}, in the manner of {@link #softEvict}. */
    public void softPurgePrefix(String cache, List<?> leadingArguments) {
        caches.cache(cache).purge(leadingArguments, true);
    }

    /** Invalidates every entry, and every load in flight. The cache's gate is open until it is rebuilt. */
    public void clear(String cache) {
        caches.cache(cache).clear();
    }

    private void purge(String[] tags, boolean soft) {
        Writer.ofTags(new Call(caches.endings(), null, Transaction.current()), caches.client())
                .purgeTags(tags, soft);
    }

    @SuppressWarnings("unchecked")
    private static <T> T read(
            GuardCache cache, Object id, Type type, Supplier<? extends T> loader, Function<T, ?> tags) {
        Key key = cache.region().key(id);
        cache.values().expect(type);
        Function<Call, T> load = owner -> {
            T value = owner.load(loader);
            new Lookup(cache, owner, key, type).fill(value);
            return value;
        };
        Call call = cache.newCall().tagging((same, value) -> tags.apply((T) value));
        return call.run(() -> {
            Cache.ValueWrapper cached = new Lookup(cache, call, key, type).get(true);
            if (cached == null) {
                return load.apply(call);
            }
            cache.refresh(call, List.of(key.name()), load::apply);
            return GuardCache.unwrap(cached);
        });
    }

    @SuppressWarnings("unchecked")
    private static <K, V> Map<K, V> readAll(
            GuardCache cache,
            Collection<K> ids,
            Type type,
            Function<Set<K>, Map<K, V>> loader,
            BiFunction<K, V, ?> tags) {
        cache.values().expect(type);
        Call call = cache.newCall().tagging((id, value) -> tags.apply((K) id, (V) value));
        return (Map<K, V>) call.run(() -> new BatchLookup<>(cache, call, type, loader).getAll(ids));
    }
}
