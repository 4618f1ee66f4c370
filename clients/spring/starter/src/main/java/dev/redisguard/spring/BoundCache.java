package dev.redisguard.spring;

import dev.redisguard.spring.client.Invalidation;
import java.lang.reflect.Type;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;

/**
 * A cache as one annotation of one invocation sees it. That is what the {@link Cache} interface alone cannot know: who
 * owns a lease, what type a value has, and whether a {@code put} is a fill or a write.
 */
final class BoundCache implements Cache {

    private final GuardCache cache;
    private final Call call;
    private final Type type;
    private final boolean putsAreFills;
    private final Region region;
    private volatile Key lastKey;

    BoundCache(GuardCache cache, Call call, Type type, boolean putsAreFills) {
        this.cache = cache;
        this.call = call;
        this.type = type;
        this.putsAreFills = putsAreFills;
        region = cache.region();
    }

    @Override
    public String getName() {
        return cache.getName();
    }

    @Override
    public Object getNativeCache() {
        return cache.getNativeCache();
    }

    @Override
    public ValueWrapper get(Object id) {
        return lookup(id).get(false);
    }

    @Override
    public <T> T get(Object id, Class<T> expected) {
        return cache.get(id, expected);
    }

    @Override
    public <T> T get(Object id, Callable<T> loader) {
        ValueWrapper cached = get(id);
        if (cached != null) {
            return GuardCache.unwrap(cached);
        }
        T value = GuardCache.unchecked(id, loader).get();
        put(id, value);
        return value;
    }

    @Override
    public CompletableFuture<ValueWrapper> retrieve(Object id) {
        call.useWorkers(cache.threads().blocking());
        call.handOverWaits(null);
        return lookup(id).getAsync();
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object id, Supplier<CompletableFuture<T>> loader) {
        return retrieve(id).thenCompose(cached -> {
            if (cached != null) {
                return CompletableFuture.completedFuture(GuardCache.<T>unwrap(cached));
            }
            return call.onWorker(loader.get()).thenApply(value -> {
                put(id, value);
                return value;
            });
        });
    }

    @Override
    public void put(Object id, Object value) {
        Key key = key(id);
        call.lateWrites.cancelRepeat(key.name());
        if (putsAreFills) {
            new Lookup(cache, call, key, type).fill(value);
        } else {
            region.put(call, key, value, type);
        }
    }

    @Override
    public void evict(Object id) {
        region.writer(call).invalidate(region.evicting(id, false));
    }

    @Override
    public boolean evictIfPresent(Object id) {
        invalidateEarly(key(id).name(), region.evicting(id, false));
        return false;
    }

    @Override
    public void clear() {
        region.writer(call).invalidate(region.purging("", false));
    }

    @Override
    public boolean invalidate() {
        invalidateEarly(cache.getName(), region.purging("", false));
        return false;
    }

    private void invalidateEarly(String subject, List<Invalidation> invalidations) {
        call.lateWrites.repeat(subject, () -> {
            try {
                region.writer(call).invalidate(invalidations);
            } catch (GuardException failure) {
                call.errorHandler.handleCacheEvictError(failure, cache, subject);
            }
        });
        region.writer(call).invalidateNowAndAtCommit(invalidations);
    }

    private Lookup lookup(Object id) {
        return new Lookup(cache, call, key(id), type);
    }

    /** A fill goes where its read went, even if the method has changed its argument meanwhile. */
    private Key key(Object id) {
        Key key = lastKey;
        if (key == null || key.id() != id) {
            key = region.key(id);
            lastKey = key;
        }
        return key;
    }
}
