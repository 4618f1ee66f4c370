package dev.redisguard.spring;

import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Threads;
import dev.redisguard.spring.client.Writes;
import java.lang.reflect.Type;
import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;

/**
 * One cache. Annotated methods reach it through a {@link BoundCache}. Used directly, {@code get} takes no lease and
 * {@code put} is unconditional; only the forms with a loader are guarded.
 */
final class GuardCache implements Cache {

    private static final Log LOG = LogFactory.getLog(GuardCache.class);

    private final String name;
    private final Keyspace keyspace;
    private final Values values;
    private final Threads threads;
    private final Predicate<Throwable> isOriginFailure;

    GuardCache(
            String name, Keyspace keyspace, GuardCodec codec, Threads threads, Predicate<Throwable> isOriginFailure) {
        this.name = name;
        this.keyspace = keyspace;
        this.values = new Values(name, codec);
        this.threads = threads;
        this.isOriginFailure = isOriginFailure;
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
        return peek(id, null);
    }

    @Override
    public <T> T get(Object id, Class<T> type) {
        return unwrap(peek(id, type));
    }

    @Override
    public <T> T get(Object id, Callable<T> loader) {
        Call call = newCall();
        return call.run(() -> new BoundCache(this, call, null, true).get(id, () -> call.load(unchecked(id, loader))));
    }

    @Override
    public CompletableFuture<?> retrieve(Object id) {
        Call call = newCall();
        return CompletableFuture.supplyAsync(() -> peek(call, id, null), threads.reads())
                .thenApplyAsync(Function.identity(), threads.callbacks());
    }

    @Override
    public <T> CompletableFuture<T> retrieve(Object id, Supplier<CompletableFuture<T>> loader) {
        Call call = newCall();
        CompletableFuture<T> result = new BoundCache(this, call, null, true).retrieve(id, () -> call.load(loader));
        result.whenComplete((value, failure) -> call.close(failure));
        return result;
    }

    @Override
    public void put(Object id, Object value) {
        put(newCall(), key(id), value, null);
    }

    /** Atomic, unlike the default: of several callers only the one with the lease stores its value. */
    @Override
    public ValueWrapper putIfAbsent(Object id, Object value) {
        Call call = newCall();
        return call.run(() -> {
            Lookup lookup = new Lookup(this, call, key(id), value == null ? null : value.getClass());
            ValueWrapper present = lookup.get(true);
            if (present == null) {
                lookup.fill(value);
            }
            return present;
        });
    }

    @Override
    public void evict(Object id) {
        String key = key(id);
        change(newCall(), changes -> changes.evict(key));
    }

    @Override
    public boolean evictIfPresent(Object id) {
        String key = key(id);
        changeNowAndAtCommit(newCall(), changes -> changes.evict(key));
        return false;
    }

    @Override
    public void clear() {
        change(newCall(), Changes::clear);
    }

    @Override
    public boolean invalidate() {
        changeNowAndAtCommit(newCall(), Changes::clear);
        return false;
    }

    Keyspace keyspace() {
        return keyspace;
    }

    Values values() {
        return values;
    }

    Threads threads() {
        return threads;
    }

    String key(Object id) {
        return keyspace.key(Ids.of(id));
    }

    Call newCall() {
        return new Call(isOriginFailure, null);
    }

    void put(Call call, String key, Object value, Type type) {
        Transaction transaction = call.transaction;
        if (call.isDistrusted() || call.leftTransaction()) {
            change(call, changes -> changes.evict(key));
        } else if (transaction == null) {
            apply(changes -> changes.put(key, value, type, call.ticket(this)));
        } else {
            long ticket = call.ticket(this) != Writes.NO_TICKET
                    ? call.ticket(this)
                    : keyspace.writes().ticket();
            if (!transaction.defer(this, call.errorHandler, changes -> changes.put(key, value, type, ticket))) {
                apply(changes -> changes.evict(key));
            }
        }
    }

    /** Invalidates after the commit, or at once if there is none to wait for. */
    void change(Call call, Consumer<Changes> invalidation) {
        boolean deferred = call.transaction != null && call.transaction.defer(this, call.errorHandler, invalidation);
        if (!deferred || call.leftTransaction()) {
            call.invalidating(() -> apply(invalidation));
            apply(invalidation);
        }
    }

    void changeNowAndAtCommit(Call call, Consumer<Changes> invalidation) {
        if (call.transaction != null) {
            call.transaction.defer(this, call.errorHandler, invalidation);
        }
        call.invalidating(() -> apply(invalidation));
        apply(invalidation);
    }

    /** Moves a call's leases to a load in the background. */
    void refresh(Call from, Collection<String> keys, Consumer<Call> load) {
        Map<String, Lease> leases = new HashMap<>();
        keys.forEach(key -> leases.compute(key, (same, none) -> from.disown(key)));
        if (leases.isEmpty()) {
            return;
        }
        threads.blocking().execute(() -> {
            Call call = newCall();
            leases.forEach(call::own);
            try {
                call.run(() -> {
                    load.accept(call);
                    return null;
                });
            } catch (RuntimeException failure) {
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

    private void apply(Consumer<Changes> change) {
        Changes changes = new Changes(this, null);
        change.accept(changes);
        changes.apply();
    }

    private ValueWrapper peek(Object id, Type type) {
        return peek(newCall(), id, type);
    }

    private ValueWrapper peek(Call call, Object id, Type type) {
        String key = key(id);
        Lookup lookup = new Lookup(this, call, key, type);
        try {
            return lookup.isOutdated() ? null : lookup.accept(keyspace.peek(key), true);
        } catch (Lookup.Discarded discarded) {
            return null;
        }
    }
}
