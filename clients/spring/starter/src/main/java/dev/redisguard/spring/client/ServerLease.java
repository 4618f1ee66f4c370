package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.RedisDownException;
import dev.redisguard.spring.redis.Replies;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** A token from the server, renewed until it is used. */
final class ServerLease implements Lease {

    private static final Log LOG = LogFactory.getLog(ServerLease.class);
    private static final long FIRST_RENEWAL_MILLIS = 75;
    private static final long RETRY_MILLIS = 250;
    private static final Duration MAX_LAG = Duration.ofDays(1);

    /** How long readers wait for a commit. It also ends any deadlock between leases and row locks. */
    private static final long COMMIT_GRACE_MILLIS = 250;

    private enum State {
        LOADING,
        PARKED,
        /** Released while parked, with its fill still to come. */
        SET_ASIDE,
        ENDED
    }

    private final Client client;
    private final String key;
    private final String token;
    private final Runnable onEnd;
    private final long grantedAt = System.nanoTime();
    private final AtomicReference<State> state = new AtomicReference<>(State.LOADING);

    /** When it next needs tending, or null. */
    private final AtomicReference<Long> due = new AtomicReference<>();

    /** Null for one whose caller has gone. */
    private volatile Keyspace keyspace;

    ServerLease(Client client, String key, String token, Runnable onEnd) {
        this.client = client;
        this.key = key;
        this.token = token;
        this.onEnd = onEnd;
    }

    @Override
    public void fill(Entry entry, long viewStart) {
        end(
                () -> store(entry, viewStart),
                () -> keyspace.fillLate(key, entry, viewStart - grantedAt < 0 ? viewStart : grantedAt));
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
        end(this::report, () -> {});
    }

    @Override
    public void park() {
        if (state.compareAndSet(State.LOADING, State.PARKED)) {
            due.set(in(COMMIT_GRACE_MILLIS));
        }
    }

    void serve(Keyspace owner) {
        keyspace = owner;
        due.set(in(FIRST_RENEWAL_MILLIS));
    }

    String key() {
        return key;
    }

    /** Whether it is time to tend it, which the caller must then do. */
    boolean takeTurn(long now) {
        Long time = due.get();
        return time != null && now - time >= 0 && due.compareAndSet(time, null);
    }

    /**
     * Whether its load goes on. One that has awaited a commit for too long is released: were it to lapse, the breaker
     * would count a failure. One whose load takes too long is left to lapse.
     */
    boolean needsRenewal() {
        if (state.get() == State.LOADING && millisLeft() > 0) {
            return true;
        }
        if (state.compareAndSet(State.PARKED, State.SET_ASIDE)) {
            giveBack();
        }
        onEnd.run();
        return false;
    }

    /** The pace is learnt from the server, whose policy may have set the HOLD. */
    Stream<Command> renewal() {
        return Stream.of(command("GUARD.RENEW"), Command.on("GUARD.EXPLAIN", key));
    }

    void renewed(Object reply, Object explanation) {
        boolean lost = !(reply instanceof GuardException) && !Replies.isOk(reply);
        long millis = Replies.map(explanation).get("lease_ms") instanceof Long hold ? hold / 3 : RETRY_MILLIS;
        due.compareAndSet(null, in(lost ? millisLeft() : Math.min(millis, millisLeft())));
    }

    private long millisLeft() {
        return keyspace.settings
                .maxLoadTime()
                .minusNanos(System.nanoTime() - grantedAt)
                .toMillis();
    }

    private void end(Runnable held, Runnable setAside) {
        State before = state.getAndSet(State.ENDED);
        if (before != State.ENDED) {
            try {
                (before == State.SET_ASIDE ? setAside : held).run();
            } catch (GuardException failure) {
                log(failure);
            }
            onEnd.run();
        }
    }

    private void store(Entry entry, long viewStart) {
        Duration lag = keyspace.settings.lag();
        if (viewStart - grantedAt < 0) {
            lag = lag.plusNanos(grantedAt - viewStart).plusMillis(1);
        }
        if (lag.compareTo(MAX_LAG) > 0) {
            giveBack();
            return;
        }
        Command fill = keyspace.write(key, entry).with("LEASE", token).option("LAG", lag.isZero() ? null : lag);
        Pipeline.send(client.redis, fill, reply -> {
            log(reply);
            if (!(reply instanceof GuardException)) {
                keyspace.counters.add(Replies.isOk(reply) ? Event.FILLED : Event.FENCED);
            } else if (!(reply instanceof RedisDownException down) || down.isRefusal()) {
                giveBack();
            }
        });
    }

    /** Only a fill answers all waiters. This one is taken back at once, or else expires. */
    private void dismiss() {
        keyspace.counters.add(Event.RELEASED);
        Command fill = Command.on("GUARD.SETJ", key)
                .with(Read.DISMISSAL, "LEASE", token, "PX", 1, "JITTER", 0, "STALE", 0, "AHEAD", 0);
        Pipeline.run(() -> {
            send(fill);
            send(Command.on("GUARD.DISCARD", key).with((Object) Read.DISMISSAL));
            send(command("GUARD.RELEASE"));
        });
    }

    private void report() {
        keyspace.counters.add(Event.FAILED);
        send(command("GUARD.FAIL").option("BACKOFF", keyspace.settings.backoff()));
    }

    private void giveBack() {
        if (keyspace != null) {
            keyspace.counters.add(Event.RELEASED);
        }
        send(command("GUARD.RELEASE"));
    }

    private void send(Command command) {
        Pipeline.send(client.redis, command, ServerLease::log);
    }

    private Command command(String name) {
        return Command.on(name, key).with(token);
    }

    private static long in(long millis) {
        return System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(millis);
    }

    /** The caller has its value whatever happens here, and a lease that was not ended lapses. */
    private static void log(Object reply) {
        if (reply instanceof RedisDownException failure) {
            LOG.debug("Cannot end a lease", failure);
        } else if (reply instanceof GuardException failure) {
            LOG.warn("Cannot end a lease: " + failure.getMessage());
        }
    }
}
