package dev.redisguard.spring;

import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Threads;
import dev.redisguard.spring.values.Values;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.util.ClassUtils;

/**
 * One cache. Annotated methods reach it through a {@link BoundCache}. Used directly, {@code get} takes no lease and
 * {@code put} is unconditional; only the forms with a loader are guarded.
 */
final class GuardCache implements Cache {

    private static final Log LOG = LogFactory.getLog(GuardCache.class);

    private final String name;
    private final Keyspace keyspace;
    private final Naming naming;
    private final Entries entries;
    private final Threads threads;
    private final Contexts contexts;
    private final Endings endings;

    GuardCache(
            String name,
            Keyspace keyspace,
            Naming naming,
            Entries entries,
            Threads threads,
            Contexts contexts,
            Endings endings) {
        this.name = name;
        this.keyspace = keyspace;
        this.naming = naming;
        this.entries = entries;
        this.threads = threads;
        this.contexts = contexts;
        this.endings = endings;
    }

    @Override
    public String getName() {
        return name;
    }

    @Override
    public Object getNativeCache() {
        return keyspace;
    }

    @Override
    public ValueWrapper get(Object id) {
        return lookup(newCall(), id).peek(null);
    }

    @Override
    public <T> T get(Object id, Class<T> type) {
        T value = unwrap(lookup(newCall(), id).peek(type));
        if (value != null && type != null && !ClassUtils.isAssignableValue(type, value)) {
            throw new IllegalStateException("Cached value is not of required type [" + type.getName() + "] but a "
                    + value.getClass().getName());
        }
        return value;
    }

    @Override
    public <T> T get(Object id, Callable<T> loader) {
        Call call = newCall();
        return call.run(() -> new BoundCache(this, call, null, true).get(id, () -> call.load(unchecked(id, loader))));
    }

    @Override
    public CompletableFuture<?> retrieve(Object id) {
        Lookup lookup = lookup(newCall(), id);
        return CompletableFuture.supplyAsync(() -> lookup.peek(null), threads.reads())
                .thenApplyAsync(Function.identity(), threads.callbacks());
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object id, Supplier<CompletableFuture<T>> loader) {
        Call call = newCall().loadingOn(contexts.capture());
        CompletableFuture<T> result = new BoundCache(this, call, null, true).retrieve(id, () -> call.load(loader));
        result.whenComplete((value, failure) -> call.close(failure));
        return result;
    }

    @Override
    public void put(Object id, Object value) {
        put(id, value, Tags.NONE);
    }

    void put(Object id, Object value, Tags tags) {
        if (value == null && !entries.allowsNull()) {
            throw new IllegalArgumentException(
                    "Cache '" + name + "' is configured to not allow null values but null was provided");
        }
        Region region = region();
        region.put(newCall().tagging(tags), region.key(id), value, null);
    }

    void evict(Object id, boolean soft) {
        region().writer(newCall()).invalidate(region().evicting(id, soft));
    }

    void purge(Object start, boolean soft) {
        region().writer(newCall()).invalidate(region().purging(Region.start(start), soft));
    }

    /** Atomic and immediate, also in a transaction: of several callers only the one with the lease stores its value. */
    @Override
    public ValueWrapper putIfAbsent(Object id, Object value) {
        Call call = new Call(endings, null, null);
        return call.run(() -> lookup(call, id).putIfAbsent(value));
    }

    @Override
    public void evict(Object id) {
        evict(id, false);
    }

    @Override
    public boolean evictIfPresent(Object id) {
        region().writer(newCall()).invalidateNowAndAtCommit(region().evicting(id, false));
        return false;
    }

    @Override
    public void clear() {
        purge("", false);
    }

    @Override
    public boolean invalidate() {
        region().writer(newCall()).invalidateNowAndAtCommit(region().purging("", false));
        return false;
    }

    @Override
    public String toString() {
        return name + ": " + naming + ", " + entries;
    }

    Keyspace keyspace() {
        return keyspace;
    }

    Naming naming() {
        return naming;
    }

    Entries entries() {
        return entries;
    }

    Values values() {
        return entries.values();
    }

    Threads threads() {
        return threads;
    }

    /** Where this thread's keys go now. */
    Region region() {
        return new Region(this, naming.prefix());
    }

    Call newCall() {
        return new Call(endings, null, Transaction.current());
    }

    /** Moves a call's leases to a load in the background. */
    void refresh(Call from, Collection<String> keys, Consumer<Call> load) {
        Map<String, Lease> leases = new HashMap<>();
        keys.forEach(key -> leases.compute(key, (same, none) -> from.disown(key)));
        if (leases.isEmpty()) {
            return;
        }
        contexts.capture().execute(() -> {
            Call call = newCall().tagging(from.tags());
            leases.forEach(call::own);
            try {
                call.run(() -> {
                    load.accept(call);
                    return null;
                });
            } catch (RuntimeException | Error failure) {
                LOG.warn("A refresh in cache '" + name + "' failed", failure);
            }
        });
    }

    @SuppressWarnings("unchecked")
    static <T> T unwrap(ValueWrapper wrapper) {
        return wrapper == null ? null : (T) wrapper.get();
    }

    static <T> Supplier<T> unchecked(Object id, Callable<T> loader) {
        return () -> {
            try {
                return loader.call();
            } catch (ValueRetrievalException failure) {
                throw failure;
            } catch (Exception failure) {
                throw new ValueRetrievalException(id, loader, failure);
            }
        };
    }

    private Lookup lookup(Call call, Object id) {
        return new Lookup(this, call, region().key(id), null);
    }
}
