package dev.redisguard.spring.redis;

import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Replies that a driver's thread leaves for another. */
final class Mailbox {

    private static final Object CLOSED = new Object();

    private final BlockingQueue<Optional<Object>> replies = new LinkedBlockingQueue<>();

    void add(Object reply) {
        replies.add(Optional.ofNullable(reply));
    }

    void close() {
        add(CLOSED);
    }

    Object next(long deadline) {
        try {
            Optional<Object> reply = replies.poll(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
            if (reply == null || reply.orElse(null) == CLOSED) {
                throw new RedisDownException("Redis did not answer", reply == null ? new TimeoutException() : null);
            }
            return reply.orElse(null);
        } catch (InterruptedException interrupt) {
            try {
                return next(deadline);
            } finally {
                Thread.currentThread().interrupt();
            }
        }
    }
}
