package dev.redisguard.spring;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Entry;
import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Read;
import dev.redisguard.spring.client.Terms;
import dev.redisguard.spring.client.Threads;
import java.io.IOException;
import java.lang.reflect.Type;
import java.util.List;
import java.util.OptionalLong;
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

    /** Instances of another release may keep filling the key in their own format. Past this, the caller just loads. */
    private static final int MAX_DISCARDS = 5;

    private final GuardCache cache;
    private final Keyspace keyspace;
    private final Call call;
    private final Key subject;
    private final String key;
    private final Type type;
    private int discards;

    /** A null type stands for whatever the entry holds. */
    Lookup(GuardCache cache, Call call, Key key, Type type) {
        this.cache = cache;
        this.keyspace = cache.keyspace();
        this.call = call;
        this.subject = key;
        this.key = key.name();
        this.type = type;
    }

    /** The same key for another call, such as a refresh in the background. */
    Lookup ownedBy(Call owner) {
        return new Lookup(cache, owner, subject, type);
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

    /** Reads without a lease. The hint, which may be null, is the class that the caller hopes for. */
    ValueWrapper peek(Class<?> hint) {
        ValueWrapper own = call.transaction == null ? null : call.transaction.pendingPut(key);
        if (own != null) {
            return own;
        }
        Read read = mustBypass() ? Read.UNGUARDED : keyspace.peek(key);
        try {
            return read.answered() ? hit(read, bytes -> cache.values().decodeAny(bytes, hint)) : miss();
        } catch (IOException unreadableHere) {
            return miss();
        }
    }

    /** The value that was there, or null. */
    ValueWrapper putIfAbsent(Object value) {
        ValueWrapper present = get(true);
        Entry entry = present == null ? cache.entries().toStore(subject, value, type, call.tags()) : null;
        Lease lease = entry == null ? null : call.disown(key);
        if (lease != null) {
            lease.fill(entry, System.nanoTime());
        }
        return present;
    }

    /** Publishes a loaded value, if the call has the lease. */
    void fill(Object value) {
        if (!call.holds(key) || value == null && !cache.entries().allowsNull()) {
            return;
        }
        Entry entry = cache.entries().toStore(subject, value, type, call.tags());
        OptionalLong viewStart = OpenSessions.oldest(call.transaction != null);
        Lease lease = call.disown(key);
        if (lease == null) {
            return;
        }
        if (entry == null) {
            lease.dismissWaiters();
        } else if (call.isDistrusted() || call.isWithinWriteOf(cache) || viewStart.isEmpty()) {
            lease.release();
        } else if (call.transaction != null) {
            call.transaction.fill(key, lease, entry, viewStart.getAsLong());
        } else {
            lease.fill(entry, viewStart.getAsLong());
        }
    }

    /** Whether the cache must be passed over, as when the call's own transaction has changed the key. */
    boolean mustBypass() {
        return !subject.isCacheable()
                || discards > MAX_DISCARDS
                || call.transaction != null && call.transaction.hasChanged(key);
    }

    /** Whether a refusal is worth waiting out. The wait may be for ourselves, or for a value that is never stored. */
    boolean shouldWait(Reason refusal) {
        return !call.isWithinLoadOf(key, refusal == Reason.OUTAGE)
                && !(refusal == Reason.LOADING && cache.entries().wasUnstorable(key));
    }

    /** Takes charge of a wait: of the lease that it may bring, and of its end with the call. */
    CompletableFuture<Read> own(CompletableFuture<Read> waiting) {
        boolean waits = !waiting.isDone();
        CompletableFuture<Read> owned = waiting.thenApply(read -> {
            call.own(key, read.lease());
            if (waits && read.lease() != null && !read.answered()) {
                call.inherit(read.lease());
            }
            return read;
        });
        if (waits) {
            call.waitsFor(waiting);
        }
        return owned;
    }

    /** Throws if a wait ended in vain. */
    Read unlessRefused(Read read) {
        if (read.refusal() != null) {
            throw unavailable(read.refusal());
        }
        return read;
    }

    <T> T join(CompletableFuture<T> read) {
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
        if (!read.answered() || read.lease() != null && !staleIsEnough) {
            return miss();
        }
        try {
            return hit(read, bytes -> cache.values().decode(bytes, type));
        } catch (IOException failure) {
            throw discard(read, failure);
        }
    }

    GuardUnavailableException unavailable(Reason reason) {
        keyspace.counters().add(Event.UNAVAILABLE);
        return new GuardUnavailableException(cache.getName(), reason);
    }

    private ValueWrapper hit(Read read, Decoder decoder) throws IOException {
        Object value = read.value() == null ? null : decoder.decode(read.value());
        keyspace.counters().add(value == null ? Event.NULL : Event.HIT);
        return new SimpleValueWrapper(value);
    }

    private ValueWrapper miss() {
        keyspace.counters().add(Event.MISS);
        OpenSessions.restartIfEmpty();
        return null;
    }

    private CompletableFuture<Read> start() {
        if (mustBypass()) {
            return CompletableFuture.completedFuture(Read.UNGUARDED);
        }
        int depth = call.depth();
        if (call.holdsAnyLease() || call.handsOverWaits() || !shouldWait(Reason.LOADING)) {
            Read read = keyspace.readAll(List.of(key), depth).get(key);
            call.own(key, read.lease());
            if (read.refusal() == null || call.holdsAnyLease() || !shouldWait(read.refusal())) {
                return CompletableFuture.completedFuture(read);
            }
            if (call.handsOverWait(this)) {
                return CompletableFuture.completedFuture(Read.UNGUARDED);
            }
        }
        long began = System.nanoTime();
        Terms terms =
                new Terms(depth, began, began + keyspace.settings().maxWait().toNanos());
        return own(keyspace.await(key, terms)).thenApply(this::unlessRefused);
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
                result.completeAsync(() -> null, call.loaders());
            }
        } catch (Discarded discarded) {
            readAsync(result);
        }
    }

    private Discarded discard(Read read, IOException cause) {
        discards++;
        LOG.debug("Discarding an entry of cache '" + cache.getName() + "'", cause);
        keyspace.discard(key, read.value());
        if (read.lease() != null) {
            call.disown(key);
            read.abandon();
        }
        return new Discarded();
    }

    private interface Decoder {
        Object decode(byte[] bytes) throws IOException;
    }

    /** The entry could not be decoded and was removed: read again. */
    static final class Discarded extends Exception {

        private static final long serialVersionUID = 1L;
    }
}
