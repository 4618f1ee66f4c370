package dev.redisguard.spring;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Read;
import dev.redisguard.spring.client.Threads;
import java.io.IOException;
import java.lang.reflect.Type;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.function.Function;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.support.SimpleValueWrapper;

/** One call's read of one key, and the fill that follows a miss. A lease goes to the call as soon as it arrives. */
final class Lookup {

    private static final Log LOG = LogFactory.getLog(Lookup.class);

    /** Instances of another release may keep filling the key in their own format. */
    private static final int MAX_DISCARDS = 5;

    private final GuardCache cache;
    private final Keyspace keyspace;
    private final Call call;
    private final String key;
    private final Type type;
    private int discards;

    /** A null type stands for whatever the cache is known to hold. */
    Lookup(GuardCache cache, Call call, String key, Type type) {
        this.cache = cache;
        this.keyspace = cache.keyspace();
        this.call = call;
        this.key = key;
        this.type = type;
    }

    /**
     * The cached value, or null if the caller must load.
     *
     * @param staleIsEnough whether the caller will refresh in the background, if it is given that task
     */
    ValueWrapper get(boolean staleIsEnough) {
        while (true) {
            try {
                return accept(join(start()), staleIsEnough);
            } catch (Discarded discarded) {
                // Read again.
            }
        }
    }

    /** As {@link #get}, without blocking. The method that a miss goes on to run gets a thread of its own. */
    CompletableFuture<ValueWrapper> getAsync() {
        CompletableFuture<ValueWrapper> result = new CompletableFuture<>();
        if (call.transaction == null) {
            readAsync(result);
        } else {
            // The method must stay on the transaction's thread.
            result.completeAsync(() -> get(false), Runnable::run);
        }
        return result;
    }

    /** Publishes a loaded value, if the call has the lease. */
    void fill(Object value) {
        byte[] bytes = cache.values().encode(value, type);
        Lease lease = call.disown(key);
        if (lease == null) {
            return;
        }
        if (call.isDistrusted() || call.isWithinWriteOf(cache)) {
            call.endLease(lease::release);
        } else if (call.transaction != null) {
            call.transaction.fill(cache, key, lease, bytes);
        } else {
            call.endLease(() -> lease.fill(bytes, System.nanoTime()));
        }
    }

    /** Whether the cache must be passed over, because the call's own transaction has changed the key. */
    boolean isOutdated() {
        return call.transaction != null && call.transaction.hasChanged(cache, key);
    }

    /** Carries on after a refusal, and throws if the deadline passes. */
    CompletableFuture<Read> await(Read refusal, long began, long deadline) {
        CompletableFuture<Read> waiting = keyspace.await(key, refusal, began, deadline);
        CompletableFuture<Read> owned = waiting.thenApply(read -> {
            if (read.refusal() != null) {
                throw unavailable(read.refusal());
            }
            call.own(key, read.lease());
            return read;
        });
        call.waitsFor(waiting);
        return owned;
    }

    Read join(CompletableFuture<Read> read) {
        try {
            return read.isDone() ? read.join() : read.get();
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
            throw unavailable(Reason.INTERRUPTED);
        } catch (ExecutionException | CompletionException failure) {
            throw failure.getCause() instanceof RuntimeException cause ? cause : new CompletionException(failure);
        }
    }

    /** The value of a read, or null if the caller must load. */
    ValueWrapper accept(Read read, boolean staleIsEnough) throws Discarded {
        Type expected = type != null ? type : cache.values().onlyType();
        boolean unreadable = read.value() != null && (expected == null || type == null && expected == Void.class);
        if (!read.answered() || unreadable || read.lease() != null && !staleIsEnough) {
            keyspace.counters().add(Event.MISS);
            return null;
        }
        try {
            Object value = cache.values().decode(read.value(), expected);
            keyspace.counters().add(value == null ? Event.NULL : Event.HIT);
            return new SimpleValueWrapper(value);
        } catch (IOException failure) {
            if (type == null) {
                // The type was a guess, so the entry may be sound.
                return null;
            }
            throw discard(read, failure);
        }
    }

    GuardUnavailableException unavailable(Reason reason) {
        keyspace.counters().add(Event.UNAVAILABLE);
        return new GuardUnavailableException(cache.getName(), reason);
    }

    private CompletableFuture<Read> start() {
        if (isOutdated()) {
            return CompletableFuture.completedFuture(Read.UNGUARDED);
        }
        long began = System.nanoTime();
        Read read = keyspace.read(key);
        call.own(key, read.lease());
        if (read.refusal() == null || call.holdsAnyLease() || call.isWithinLoadOf(key, read.isDown())) {
            return CompletableFuture.completedFuture(read);
        }
        return await(read, began, began + keyspace.settings().maxWait().toNanos());
    }

    private void readAsync(CompletableFuture<ValueWrapper> result) {
        Threads threads = cache.threads();
        CompletableFuture.supplyAsync(this::start, threads.reads())
                .thenCompose(Function.identity())
                .thenAcceptAsync(read -> acceptAsync(read, result), threads.callbacks())
                .exceptionallyAsync(
                        failure -> {
                            result.completeExceptionally(failure.getCause());
                            return null;
                        },
                        threads.callbacks());
    }

    private void acceptAsync(Read read, CompletableFuture<ValueWrapper> result) {
        try {
            ValueWrapper value = accept(read, false);
            if (value != null) {
                result.complete(value);
            } else {
                result.completeAsync(() -> null, cache.threads().blocking());
            }
        } catch (Discarded discarded) {
            readAsync(result);
        }
    }

    private Discarded discard(Read read, IOException cause) {
        if (++discards > MAX_DISCARDS) {
            throw new GuardException(
                    "Cache '" + cache.getName() + "' keeps being filled with values that are not a "
                            + type.getTypeName(),
                    cause);
        }
        LOG.debug("Discarding an entry of cache '" + cache.getName() + "'", cause);
        keyspace.discard(key, read.value());
        if (read.lease() != null) {
            call.disown(key);
            read.abandon();
        }
        return new Discarded();
    }

    /** The entry could not be decoded and was removed: read again. */
    static final class Discarded extends Exception {

        private static final long serialVersionUID = 1L;
    }
}
