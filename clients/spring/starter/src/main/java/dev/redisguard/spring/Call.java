package dev.redisguard.spring;

import dev.redisguard.spring.Endings.Ending;
import dev.redisguard.spring.client.Invalidations;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Pipeline;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.interceptor.CacheErrorHandler;

/**
 * One invocation of a cached method, or of the template. It owns the leases that it takes, and {@link #close} ends
 * those that were not filled. An asynchronous call moves between threads.
 */
final class Call {

    private static final ThreadLocal<Call> CURRENT = new ThreadLocal<>();

    /** Null outside a transaction. */
    final Transaction transaction;

    /** Null unless the call came through the interceptor. */
    final CacheErrorHandler errorHandler;

    final LateWrites lateWrites = new LateWrites(this);

    private final Call parent = CURRENT.get();
    private final int suspensions;
    private final Function<Throwable, Ending> endings;
    private final Map<String, Lease> leases = new HashMap<>();
    private final Set<Lease> inherited = new HashSet<>();
    private final Set<GuardCache> written = new HashSet<>();
    private final List<Future<?>> waits = new ArrayList<>(0);
    private boolean closed;
    private Long writingSince;
    private Changes gathered;
    private volatile Evaluation evaluation;
    private volatile Tags tags = Tags.NONE;
    private volatile Consumer<Runnable> invalidationObserver = invalidation -> {};
    private volatile Executor workers = Runnable::run;
    private volatile Executor loaders;
    private volatile boolean loaded;
    private volatile boolean distrusted;
    private volatile boolean sync;
    private volatile Consumer<Lookup> waitTaker;

    Call(Function<Throwable, Ending> endings, CacheErrorHandler errorHandler, Transaction transaction) {
        this.transaction = transaction;
        suspensions = transaction == null ? 0 : transaction.suspensions();
        this.endings = endings;
        this.errorHandler = errorHandler;
    }

    static Call current() {
        return CURRENT.get();
    }

    /** A transaction inside this thread's calls was rolled back, so their results may hold its writes. */
    static void noteRollback() {
        for (Call call = CURRENT.get(); call != null; call = call.parent) {
            call.distrustResult();
        }
    }

    /** Runs a step as this thread's current call. */
    <T> T enter(Supplier<T> step) {
        Call outer = CURRENT.get();
        CURRENT.set(this);
        try {
            return step.get();
        } finally {
            CURRENT.set(outer);
        }
    }

    /** Runs the application's loader. */
    <T> T load(Supplier<T> loader) {
        loaded = true;
        return enter(loader);
    }

    boolean hasLoaded() {
        return loaded;
    }

    /** Runs the whole call, and closes it. */
    <T> T run(Supplier<T> body) {
        T result;
        try {
            result = enter(body);
        } catch (RuntimeException | Error failure) {
            closeAfter(failure);
            throw failure;
        }
        close(null);
        return result;
    }

    /** Closes the call without hiding its failure behind another. */
    void closeAfter(Throwable failure) {
        try {
            close(failure);
        } catch (RuntimeException another) {
            failure.addSuppressed(another);
        }
    }

    void close(Throwable failure) {
        synchronized (this) {
            if (closed) {
                return;
            }
            closed = true;
        }
        waits.forEach(wait -> wait.cancel(false));
        if (!leases.isEmpty()) {
            Ending ending = !loaded ? Ending.ABANDONED : failure == null ? Ending.ANSWER : endings.apply(failure);
            workers.execute(() -> Pipeline.run(() -> leases.values().forEach(lease -> end(lease, ending))));
        }
    }

    /** Takes charge of a lease, if there is one. */
    void own(String key, Lease lease) {
        if (lease == null) {
            return;
        }
        Lease unwanted;
        synchronized (this) {
            if (!closed && leases.get(key) == lease) {
                return;
            }
            unwanted = closed ? lease : leases.put(key, lease);
        }
        if (unwanted != null) {
            unwanted.release();
        }
    }

    /** Notes that a lease was waited for, as when the load before it left nothing to store. */
    synchronized void inherit(Lease lease) {
        if (!closed) {
            inherited.add(lease);
        }
    }

    /** Hands over the lease on a key, or null. */
    synchronized Lease disown(String key) {
        return closed ? null : leases.remove(key);
    }

    /** Gives an asynchronous call threads that may block. Its method may end on an event loop, which must not. */
    void useWorkers(Executor executor) {
        workers = executor;
    }

    /** Gives an asynchronous call threads with its caller's context, for its method after a miss and for its writes. */
    Call loadingOn(Executor executor) {
        loaders = executor;
        return this;
    }

    Executor loaders() {
        return loaders;
    }

    /** The same result, on a thread that may store it before the caller sees it. */
    <T> CompletableFuture<T> onWorker(CompletableFuture<T> result) {
        return result.isDone() || !hasWorkLeft() ? result : result.whenCompleteAsync((value, failure) -> {}, loaders);
    }

    /** Makes a wait end with the call. */
    void waitsFor(Future<?> future) {
        synchronized (this) {
            if (!closed) {
                waits.add(future);
                return;
            }
        }
        future.cancel(false);
    }

    synchronized boolean holds(String key) {
        return !closed && leases.containsKey(key);
    }

    /** With a lease in hand the method runs anyway, and waiting for a second could deadlock. */
    synchronized boolean holdsAnyLease() {
        return !leases.isEmpty();
    }

    /** Inside how many loaders the call is. */
    int depth() {
        int depth = 0;
        for (Call call = parent; call != null; call = call.parent) {
            depth += call.isLoading() ? 1 : 0;
        }
        return depth;
    }

    /** Whether waiting for this key would be waiting for ourselves. */
    boolean isWithinLoadOf(String key, boolean redisIsDown) {
        return !redisIsDown && transaction != null && transaction.hasLoaded(key)
                || anyParent(call -> !call.closed && call.leases.containsKey(key));
    }

    /** Declares that the call will put or evict in a cache, or in any if that is null. */
    synchronized void willWrite(GuardCache cache) {
        written.add(cache);
        writingSince = System.nanoTime();
    }

    /** When the write to the origin began that a put follows, or null if it follows none. */
    synchronized Long writingSince() {
        return writingSince == null && transaction != null ? Long.valueOf(System.nanoTime()) : writingSince;
    }

    /** Holds the call's writes back until {@link #sendGathered}. */
    synchronized void gatherIn(Invalidations invalidations) {
        if (gathered == null) {
            gathered = new Changes(invalidations);
        }
    }

    /** False if the change must be sent by itself. */
    synchronized boolean gather(Consumer<Changes> change) {
        if (gathered != null) {
            change.accept(gathered);
        }
        return gathered != null;
    }

    void sendGathered() {
        Changes changes;
        synchronized (this) {
            changes = gathered;
            gathered = null;
        }
        if (changes != null) {
            changes.apply();
        }
    }

    Call evaluating(Evaluation expressions) {
        evaluation = expressions;
        return this;
    }

    /** Null unless the call came through the interceptor. */
    Evaluation evaluation() {
        return evaluation;
    }

    Call tagging(Tags tags) {
        this.tags = tags;
        return this;
    }

    Tags tags() {
        return tags;
    }

    /** Lets a transaction that is not bound to a thread repeat the call's invalidations. */
    void onInvalidation(Consumer<Runnable> observer) {
        invalidationObserver = observer;
    }

    void invalidating(Runnable invalidation) {
        invalidationObserver.accept(invalidation);
    }

    void distrustResult() {
        distrusted = true;
    }

    /** Whether the result may reflect writes that are never committed. */
    boolean isDistrusted() {
        return distrusted;
    }

    /** Whether the method may have committed by itself, as with REQUIRES_NEW. */
    boolean leftTransaction() {
        return transaction != null && transaction.suspensions() != suspensions;
    }

    /** Has a read that would block count as a miss, and go to {@code taker} to be waited for. Null ends that. */
    void handOverWaits(Consumer<Lookup> taker) {
        waitTaker = taker;
    }

    boolean handsOverWaits() {
        return waitTaker != null;
    }

    boolean handsOverWait(Lookup lookup) {
        Consumer<Lookup> taker = waitTaker;
        if (taker != null) {
            taker.accept(lookup);
        }
        return taker != null;
    }

    /** Notes that the method is cached with {@code sync = true}. */
    void markSync() {
        sync = true;
    }

    boolean isSync() {
        return sync;
    }

    /** Whether the end of the method leads to a fill, a put or an eviction. */
    synchronized boolean hasWorkLeft() {
        return !written.isEmpty() || !leases.isEmpty();
    }

    /** Whether an enclosing method is midway through a change that it has yet to evict or put. */
    boolean isWithinWriteOf(GuardCache cache) {
        return anyParent(call -> call.written.contains(cache) || call.written.contains(null));
    }

    /** One answer that is not stored may be its caller's alone. A second in a row is likely to be everyone's. */
    private void end(Lease lease, Ending ending) {
        if (ending == Ending.FAILURE) {
            lease.fail();
        } else if (ending == Ending.ANSWER && inherited.contains(lease)) {
            lease.dismissWaiters();
        } else {
            lease.release();
        }
    }

    private synchronized boolean isLoading() {
        return !closed && !leases.isEmpty();
    }

    private boolean anyParent(Predicate<Call> test) {
        for (Call call = parent; call != null; call = call.parent) {
            synchronized (call) {
                if (test.test(call)) {
                    return true;
                }
            }
        }
        return false;
    }
}
