package dev.redisguard.spring.redis;

import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.util.concurrent.EventExecutor;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/**
 * Times out the waits on one Netty connection. Silence is counted in checks, each of which passes through the event
 * loop, so a pause of the JVM or of the loop costs one check however long it lasts. Any byte starts the count anew.
 */
final class Silence {

    private static final int CHECKS = 4;

    /** A loop that is stuck for good must not hold its callers for good. */
    private static final long STUCK_LOOP_SECONDS = 10;

    /** A wait with a limit, as {@link java.util.concurrent.Future#get(long, TimeUnit)}. */
    interface Wait<T> {
        T get(long time, TimeUnit unit) throws ExecutionException, InterruptedException, TimeoutException;
    }

    private volatile Iterable<EventExecutor> loops;
    private volatile long heardAt;

    /** Takes the loops that may be opening the connection. */
    Silence(Iterable<EventExecutor> loops) {
        this.loops = loops;
    }

    void watch(Channel channel) {
        loops = channel.eventLoop();
        channel.pipeline().addFirst(new ChannelInboundHandlerAdapter() {
            @Override
            public void channelRead(ChannelHandlerContext context, Object bytes) {
                heardAt = System.nanoTime();
                context.fireChannelRead(bytes);
            }
        });
    }

    /** An interrupt is kept for later. */
    <T> T await(Wait<T> wait, Duration timeout) throws ExecutionException, TimeoutException {
        long step = timeout.toNanos() / CHECKS;
        long heard = heardAt;
        long due = System.nanoTime() + step;
        int checks = 0;
        boolean interrupted = false;
        try {
            while (true) {
                try {
                    return wait.get(due - System.nanoTime(), TimeUnit.NANOSECONDS);
                } catch (InterruptedException interrupt) {
                    interrupted = true;
                } catch (TimeoutException late) {
                    if (checks == CHECKS) {
                        throw late;
                    }
                    letLoopsCatchUp();
                    long before = heard;
                    heard = heardAt;
                    checks = heard == before ? checks + 1 : 0;
                    due = System.nanoTime() + (checks == CHECKS ? 0 : step);
                }
            }
        } finally {
            if (interrupted) {
                Thread.currentThread().interrupt();
            }
        }
    }

    private void letLoopsCatchUp() {
        try {
            loops.forEach(loop -> loop.submit(() -> {}).awaitUninterruptibly(STUCK_LOOP_SECONDS, TimeUnit.SECONDS));
        } catch (RejectedExecutionException shutDown) {
            // It will read nothing more.
        }
    }
}
