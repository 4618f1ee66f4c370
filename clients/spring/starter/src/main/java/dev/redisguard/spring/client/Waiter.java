package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.redis.Command;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/** One caller's read of one key, until it has an answer, a lease or its final refusal. */
final class Waiter extends CompletableFuture<Read> {

    private static final long REPEAT_NANOS = TimeUnit.SECONDS.toNanos(1);

    /** The server ends the wait. This much later, its answer counts as lost. */
    private static final long GRACE_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    final Keyspace keyspace;
    final String key;
    final String ticket;
    final Terms terms;
    final boolean inBatch;

    private volatile long due;
    private volatile boolean asking = true;
    private volatile boolean waited;

    Waiter(Keyspace keyspace, String key, String ticket, Terms terms, boolean inBatch) {
        this.keyspace = keyspace;
        this.key = key;
        this.ticket = ticket;
        this.terms = terms;
        this.inBatch = inBatch;
        due = System.nanoTime() + Math.min(REPEAT_NANOS, terms.deadline() - System.nanoTime() + GRACE_NANOS);
    }

    /** The terms of a read that is about to be sent. The last one, past the deadline, does not wait. */
    Command withTerms(Command read) {
        long left = terms.deadline() - System.nanoTime();
        askAgainIn(Math.min(REPEAT_NANOS, left + GRACE_NANOS));
        keyspace.withTerms(read, terms.depth());
        return left <= 0
                ? read
                : read.with(
                        "WAIT", Duration.ofNanos(left).plusMillis(1), "INBOX", keyspace.client.waiters.inbox, ticket);
    }

    /** Takes the reply to its own read. */
    void replied(Read read) {
        if (read != Read.WAIT) {
            hear(read);
        }
        asking = false;
        waited = true;
    }

    void hear(Read read) {
        boolean mayPass = read.refusal() == Reason.LOADING || read.refusal() == Reason.LIMIT;
        if (read.isDown()) {
            keyspace.client.outage.join(this);
        } else if (mayPass && !isLate()) {
            // Its flight was lost, or the server would not hold the read, as while its slot moves.
            askAgainIn(Math.min(TimeUnit.MILLISECONDS.toNanos(read.millis()), due - System.nanoTime()));
        } else if (!complete(read)) {
            read.abandon();
        }
    }

    void askAgainIn(long nanos) {
        due = System.nanoTime() + nanos;
    }

    /** Whether it is time to repeat the read, which the caller must then do. */
    boolean takeTurn(long now) {
        boolean turn = !asking && now - due >= 0 && !isDone();
        if (turn) {
            asking = true;
        }
        return turn;
    }

    boolean isWaiting() {
        return waited && !isDone();
    }

    boolean isLate() {
        return System.nanoTime() - terms.deadline() >= 0;
    }
}
