package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.RedisDownException;
import dev.redisguard.spring.redis.Replies;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** A token from the server, renewed until it is used. */
final class ServerLease implements Lease {

    private static final Log LOG = LogFactory.getLog(ServerLease.class);
    private static final Duration FIRST_RENEWAL = Duration.ofMillis(100);
    private static final Duration MAX_LAG = Duration.ofDays(1);

    /** How long readers wait for a commit. It also ends any deadlock between leases and row locks. */
    private static final Duration COMMIT_GRACE = Duration.ofMillis(250);

    private enum State {
        LOADING,
        PARKED,
        /** Released while parked, with its fill still to come. */
        SET_ASIDE,
        ENDED
    }

    private final Keyspace keyspace;
    private final String key;
    private final String token;
    private final Runnable onEnd;
    private final long grantedAt = System.nanoTime();
    private final AtomicReference<State> state = new AtomicReference<>(State.LOADING);
    private volatile Future<?> timer;

    /** {@code onEnd} runs once the connection that took the lease is free of it. */
    ServerLease(Keyspace keyspace, String key, String token, Runnable onEnd) {
        this.keyspace = keyspace;
        this.key = key;
        this.token = token;
        this.onEnd = onEnd;
        timer = keyspace.client.threads.after(FIRST_RENEWAL, () -> renew(null));
    }

    @Override
    public void fill(Entry entry, long viewStart) {
        end(() -> store(entry, viewStart), () -> keyspace.fillLate(key, entry, viewStart));
    }

    @Override
    public void release() {
        end(this::giveBack, () -> {});
    }

    @Override
    public void dismissWaiters() {
        end(this::dismiss, () -> {});
    }

    @Override
    public void fail() {
        end(
                () -> {
                    keyspace.counters.add(Event.FAILED);
                    send(command("GUARD.FAIL").option("BACKOFF", keyspace.settings.backoff()));
                },
                () -> {});
    }

    @Override
    public void park() {
        if (state.compareAndSet(State.LOADING, State.PARKED)) {
            timer.cancel(false);
            timer = keyspace.client.threads.after(COMMIT_GRACE, this::makeWay);
        }
    }

    private void end(Runnable held, Runnable setAside) {
        State before = state.getAndSet(State.ENDED);
        if (before != State.ENDED) {
            timer.cancel(false);
            quietly(before == State.SET_ASIDE ? setAside : held);
            onEnd.run();
        }
    }

    private void store(Entry entry, long viewStart) {
        Duration lag = keyspace.settings.lag();
        if (viewStart - grantedAt < 0) {
            lag = lag.plusMillis(TimeUnit.NANOSECONDS.toMillis(grantedAt - viewStart) + 1);
        }
        Command fill = keyspace.write(key, entry).with("LEASE", token);
        if (lag.isZero()) {
            count(send(fill));
        } else if (lag.compareTo(MAX_LAG) > 0 || keyspace.journal.mayHaveClearedSince(grantedAt - lag.toNanos())) {
            giveBack();
        } else {
            count(send(fill.with("LAG", lag)));
        }
    }

    private void count(Object fillReply) {
        keyspace.counters.add(isOk(fillReply) ? Event.FILLED : Event.FENCED);
    }

    /** Only a fill answers the waiters of other processes. This one is taken back at once, or else expires. */
    private void dismiss() {
        keyspace.counters.add(Event.RELEASED);
        keyspace.dismissWaiters(key);
        Command fill = Command.on("GUARD.SETJ", key)
                .with(Read.DISMISSAL, "LEASE", token, "PX", 1, "JITTER", 0, "STALE", 0, "AHEAD", 0);
        keyspace.client.redis.callAll(
                List.of(fill, Command.on("GUARD.DISCARD", key).with((Object) Read.DISMISSAL)));
    }

    private void giveBack() {
        keyspace.counters.add(Event.RELEASED);
        send(command("GUARD.RELEASE"));
    }

    /** The first renewal learns the pace from the server, whose policy may have set the HOLD. */
    private void renew(Duration knownPace) {
        if (state.get() != State.LOADING
                || System.nanoTime() - grantedAt
                        > keyspace.settings.maxLoadTime().toNanos()) {
            return;
        }
        try {
            if (isOk(send(command("GUARD.RENEW")))) {
                Duration pace = knownPace != null ? knownPace : Duration.ofMillis(explain("lease_ms") / 3 + 10);
                renewAfter(pace, pace);
            }
        } catch (GuardException failure) {
            LOG.debug("Cannot renew a lease", failure);
            renewAfter(Duration.ofSeconds(1), knownPace);
        }
    }

    private void renewAfter(Duration delay, Duration pace) {
        Future<?> next = keyspace.client.threads.after(delay, () -> renew(pace));
        if (state.get() != State.LOADING) {
            next.cancel(false);
        }
    }

    /**
     * A lapsed lease can still fill, which a key in demand needs: after the commit, another would hold its lease. But
     * the origin's breaker counts a lapse as a failure, so a lease that nobody waits for is released.
     */
    private void makeWay() {
        quietly(() -> {
            if (explain("waiters") > 0) {
                send(command("GUARD.RENEW").with("HOLD", "1ms"));
            } else if (state.compareAndSet(State.PARKED, State.SET_ASIDE)) {
                giveBack();
            }
        });
    }

    private long explain(String field) {
        return (Long) Replies.map(send(Command.on("GUARD.EXPLAIN", key))).get(field);
    }

    private Command command(String name) {
        return Command.on(name, key).with(token);
    }

    private Object send(Command command) {
        return keyspace.client.redis.call(command);
    }

    private static boolean isOk(Object reply) {
        return "OK".equals(Replies.text(reply));
    }

    /** The caller has its value whatever happens here, and a lease that was not ended lapses. */
    private void quietly(Runnable step) {
        try {
            step.run();
        } catch (RedisDownException failure) {
            LOG.debug("Cannot end a lease", failure);
        } catch (GuardException failure) {
            LOG.warn("Cannot end a lease in cache '" + keyspace.name + "': " + failure.getMessage());
        }
    }
}
