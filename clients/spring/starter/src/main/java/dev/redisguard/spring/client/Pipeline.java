package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Redis;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.function.Consumer;

/** Lets the leases that one thread ends together share their round trips. */
public final class Pipeline {

    private static final ThreadLocal<Pipeline> OPEN = new ThreadLocal<>();

    /** A round trip must fit in the timeout. */
    private static final int MAX_BYTES = 1 << 20;

    private record Queued(Redis redis, Command command, Consumer<Object> reply) {}

    private final List<Queued> queue = new ArrayList<>();
    private long bytes;

    private Pipeline() {}

    /** What the steps send has been answered when this returns. */
    public static void run(Runnable steps) {
        Pipeline outer = OPEN.get();
        Pipeline pipeline = new Pipeline();
        OPEN.set(pipeline);
        try {
            steps.run();
        } finally {
            OPEN.set(outer);
            pipeline.flush();
        }
    }

    /** {@code reply} gets the reply, or the {@link GuardException} in its place. */
    static void send(Redis redis, Command command, Consumer<Object> reply) {
        Pipeline open = OPEN.get();
        if (open == null) {
            reply.accept(redis.callOrFail(command));
            return;
        }
        open.queue.add(new Queued(redis, command, reply));
        open.bytes += command.size();
        if (open.bytes > MAX_BYTES) {
            open.flush();
        }
    }

    private void flush() {
        List<List<Queued>> groups = Redis.groups(queue, Queued::redis, Integer.MAX_VALUE);
        queue.clear();
        bytes = 0;
        for (List<Queued> group : groups) {
            Iterator<Object> replies = group.get(0)
                    .redis
                    .callAll(group.stream().map(Queued::command).toList())
                    .iterator();
            group.forEach(queued -> queued.reply.accept(replies.next()));
        }
    }
}
