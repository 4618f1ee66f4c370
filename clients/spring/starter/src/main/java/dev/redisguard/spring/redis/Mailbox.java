package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Replies that a driver's thread leaves for another. */
final class Mailbox {

    private static final Object CLOSED = new Object();

    private final BlockingQueue<Optional<Object>> replies = new LinkedBlockingQueue<>();
    private final Silence silence;

    Mailbox(Silence silence) {
        this.silence = silence;
    }

    void add(Object reply) {
        replies.add(Optional.ofNullable(reply));
    }

    void close() {
        add(CLOSED);
    }

    Object next(Duration timeout) {
        try {
            return silence.await(this::poll, timeout);
        } catch (ExecutionException | TimeoutException failure) {
            throw new RedisDownException("Redis did not answer", failure);
        }
    }

    private Object poll(long time, TimeUnit unit) throws InterruptedException, TimeoutException {
        Optional<Object> reply = replies.poll(time, unit);
        if (reply == null) {
            throw new TimeoutException();
        }
        if (reply.orElse(null) == CLOSED) {
            throw new RedisDownException("Redis did not answer", null);
        }
        return reply.orElse(null);
    }
}
