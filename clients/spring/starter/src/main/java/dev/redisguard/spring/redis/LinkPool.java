package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Semaphore;
import java.util.function.Supplier;

/** Lets many threads share links that take one at a time. Idle links stay open, since leases are bound to them. */
final class LinkPool implements Link {

    private final Semaphore turns;
    private final Supplier<Link> opener;
    private final Deque<Link> idle = new ConcurrentLinkedDeque<>();
    private volatile boolean closed;

    LinkPool(int size, Supplier<Link> opener) {
        this.turns = new Semaphore(size, true);
        this.opener = opener;
    }

    @Override
    public List<Object> send(List<Command> commands, Duration timeout) {
        // Every turn ends within a timeout of silence, and the first such failure sends the whole queue away.
        turns.acquireUninterruptibly();
        try {
            while (!closed) {
                Link reused = idle.pollFirst();
                try {
                    Link link = reused != null ? reused : opener.get();
                    List<Object> replies = link.send(commands, timeout);
                    idle.addFirst(link);
                    return replies;
                } catch (RedisDownException failure) {
                    // Otherwise the server closed an idle link, which says nothing of the others.
                    if (reused == null || failure.isTimeout()) {
                        closed = true;
                        throw failure;
                    }
                }
            }
            throw new RedisDownException("The connections to Redis are closed", null);
        } finally {
            turns.release();
            if (closed) {
                close();
            }
        }
    }

    @Override
    public void ping(Duration timeout) {
        for (Link link : List.copyOf(idle)) {
            if (idle.remove(link)) {
                link.ping(timeout);
                idle.addLast(link);
            }
        }
        if (closed) {
            close();
        }
    }

    @Override
    public boolean isOpen() {
        return !closed;
    }

    @Override
    public void close() {
        closed = true;
        for (Link link = idle.poll(); link != null; link = idle.poll()) {
            link.close();
        }
    }
}
