package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.GuardUnavailableException.Reason;
import java.time.Duration;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * The callers in this process that wait for one key. They share one blocked connection, or one load in an outage.
 *
 * <p>A result goes only to those who began before it was asked for: a later caller may have seen an invalidation that
 * the result predates. Latecomers get the next result, and the room polls for them in case this one is long in coming.
 */
final class WaitingRoom implements OutageLease.Audience {

    private static final long MIN_PAUSE = TimeUnit.MILLISECONDS.toNanos(5);
    private static final long POLL_INTERVAL = TimeUnit.MILLISECONDS.toNanos(250);
    private static final Duration DEFAULT_BACKOFF = Duration.ofSeconds(1);

    record Waiter(long began, long deadline, CompletableFuture<Read> result) {}

    private final Keyspace keyspace;
    private final Client client;
    private final String key;
    private final Consumer<WaitingRoom> onClose;

    // Guarded by this.
    private final Set<Waiter> waiters = new LinkedHashSet<>();
    private long latestBegan = System.nanoTime();
    private long latestDeadline = latestBegan;
    private long notBefore = latestBegan;
    private long pollPause = MIN_PAUSE;
    private Reason reason = Reason.LOADING;
    private Long blockedSince;
    private Long pollDue;
    private boolean loadingHere;
    private boolean closed;

    WaitingRoom(Keyspace keyspace, String key, Consumer<WaitingRoom> onClose) {
        this.keyspace = keyspace;
        this.client = keyspace.client;
        this.key = key;
        this.onClose = onClose;
    }

    /** Adds a caller whose own read was refused. False if the room has closed meanwhile. */
    synchronized boolean join(Waiter waiter, Read refusal) {
        if (closed) {
            return false;
        }
        waiters.add(waiter);
        latestBegan = later(latestBegan, waiter.began);
        latestDeadline = later(latestDeadline, waiter.deadline);
        refused(refusal, List.of(waiter));
        Future<?> timer = client.threads.at(waiter.deadline, () -> expire(waiter));
        waiter.result.whenComplete((read, failure) -> {
            timer.cancel(false);
            leave(waiter);
        });
        advance();
        return true;
    }

    synchronized int size() {
        return waiters.size();
    }

    /** No value is handed out, so it does not matter when a waiter began. */
    synchronized void letAllLoad() {
        List.copyOf(waiters).forEach(waiter -> waiter.result.complete(Read.UNGUARDED));
    }

    synchronized void expireAll() {
        List.copyOf(waiters).forEach(this::expire);
    }

    @Override
    public synchronized void loadEnded(Read answer, long asOf, boolean failed) {
        if (answer != null) {
            entitled(asOf).forEach(waiter -> waiter.result.complete(answer));
        } else if (failed) {
            pause(Objects.requireNonNullElse(keyspace.settings.backoff(), DEFAULT_BACKOFF)
                    .toNanos());
        }
        loadingHere = false;
        advance();
    }

    private synchronized void expire(Waiter waiter) {
        waiter.result.complete(Read.refused(loadingHere ? Reason.LOADING : reason, 0));
    }

    private synchronized void leave(Waiter waiter) {
        waiters.remove(waiter);
        advance();
    }

    /** Starts the next request, if one is needed. */
    private void advance() {
        long now = System.nanoTime();
        boolean busy = blockedSince != null || loadingHere;
        if (waiters.isEmpty()) {
            if (!busy && !closed) {
                closed = true;
                onClose.accept(this);
            }
        } else if (busy) {
            if (needsPoll()) {
                pollAt(now + POLL_INTERVAL);
            }
        } else if (now - notBefore < 0) {
            pollAt(notBefore);
        } else if (reason == Reason.OUTAGE) {
            pollAt(now);
        } else if (client.waitingConnections.tryAcquire()) {
            blockedSince = now;
            Duration wait = Duration.ofNanos(Math.max(latestDeadline - now, MIN_PAUSE));
            client.threads.blocking().execute(() -> block(wait));
        } else {
            pollAt(now + pollPause);
        }
    }

    private boolean needsPoll() {
        return !waiters.isEmpty() && (blockedSince == null || latestBegan - blockedSince > 0);
    }

    private void pollAt(long due) {
        if (pollDue == null || due - pollDue < 0) {
            pollDue = due;
            client.threads.after(Duration.ofNanos(due - System.nanoTime()), () -> poll(due));
        }
    }

    private void block(Duration wait) {
        long askedAt = System.nanoTime();
        Read read = null;
        try {
            read = keyspace.requestBlocking(key, wait);
            deliver(read, askedAt);
        } catch (GuardException failure) {
            // A poll follows redirects, and tells an outage from one broken connection.
        } finally {
            synchronized (this) {
                if (read == null || read.refusal() != null) {
                    pause(read == null ? POLL_INTERVAL : pollPause);
                }
                blockedSince = null;
                advance();
            }
        }
    }

    private void poll(long due) {
        synchronized (this) {
            if (pollDue == null || pollDue != due) {
                return;
            }
            if (!needsPoll()) {
                pollDue = null;
                return;
            }
        }
        long askedAt = System.nanoTime();
        try {
            deliver(keyspace.request(key), askedAt);
        } catch (RuntimeException failure) {
            entitled(askedAt).forEach(waiter -> waiter.result.completeExceptionally(failure));
        } finally {
            synchronized (this) {
                pollDue = null;
                advance();
            }
        }
    }

    private void deliver(Read read, long askedAt) {
        List<Waiter> entitled = entitled(askedAt);
        if (read.refusal() != null) {
            refused(read, entitled);
            return;
        }
        if (read == Read.UNGUARDED) {
            letAllLoad();
        }
        if (read.lease() != null && !giveToOne(read, entitled)) {
            read.abandon();
        }
        if (read.answered()) {
            Read answer = Read.answer(read.value(), 0);
            entitled.forEach(waiter -> waiter.result.complete(answer));
        }
        synchronized (this) {
            reason = Reason.LOADING;
        }
    }

    private synchronized void refused(Read refusal, List<Waiter> concerned) {
        reason = refusal.refusal();
        long hint = TimeUnit.MILLISECONDS.toNanos(refusal.millis());
        pollPause = Math.min(Math.max(hint, MIN_PAUSE), POLL_INTERVAL);
        if (reason == Reason.OUTAGE) {
            loadHere(concerned);
        } else if (reason == Reason.FAILED || reason == Reason.BREAKER) {
            pause(Math.max(hint, MIN_PAUSE));
            concerned.stream().filter(waiter -> waiter.deadline - notBefore < 0).forEach(this::expire);
        }
    }

    private void loadHere(List<Waiter> concerned) {
        if (loadingHere || System.nanoTime() - notBefore < 0) {
            return;
        }
        Lease lease = OutageLease.tryTake(keyspace, this);
        if (lease == null) {
            concerned.forEach(this::expire);
            return;
        }
        loadingHere = true;
        if (!giveToOne(Read.leased(lease), List.copyOf(waiters))) {
            lease.release();
        }
    }

    private void pause(long nanos) {
        notBefore = later(notBefore, System.nanoTime() + nanos);
    }

    private synchronized List<Waiter> entitled(long askedAt) {
        return waiters.stream().filter(waiter -> waiter.began - askedAt < 0).toList();
    }

    private static boolean giveToOne(Read read, List<Waiter> candidates) {
        for (Waiter waiter : candidates) {
            if (waiter.result.complete(read)) {
                return true;
            }
        }
        return false;
    }

    private static long later(long one, long other) {
        return one - other > 0 ? one : other;
    }
}
