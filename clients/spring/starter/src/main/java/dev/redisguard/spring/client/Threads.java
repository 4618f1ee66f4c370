package dev.redisguard.spring.client;

import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ForkJoinWorkerThread;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;
import org.springframework.util.ClassUtils;

/** The client's threads. Each kind of work has its own, so that no kind can starve another. */
public final class Threads {

    private static final Log LOG = LogFactory.getLog(Threads.class);
    private static final int ROUND_TRIP_THREADS = 16;

    private final ScheduledThreadPoolExecutor deadlines = timer("guard-deadline-", 1);
    private final ScheduledThreadPoolExecutor roundTrips = timer("guard-io-", ROUND_TRIP_THREADS);
    private final ExecutorService blocking = Executors.newCachedThreadPool(daemons("guard-worker-"));
    private final ExecutorService reads = Executors.newFixedThreadPool(ROUND_TRIP_THREADS, daemons("guard-read-"));
    private final ForkJoinPool callbacks = callbackPool();

    /** For waits and loads. Leases and waiting connections bound their number. */
    public Executor blocking() {
        return blocking;
    }

    /** For the first read of an asynchronous call. */
    public Executor reads() {
        return reads;
    }

    /** For completing the futures of asynchronous calls. It adds a thread when a callback joins another future. */
    public Executor callbacks() {
        return callbacks;
    }

    /** Schedules a task that never blocks. */
    Future<?> at(long deadline, Runnable task) {
        return deadlines.schedule(task, deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
    }

    /** Schedules a task of a few round trips. */
    Future<?> after(Duration delay, Runnable task) {
        return roundTrips.schedule(task, delay.toNanos(), TimeUnit.NANOSECONDS);
    }

    /** Runs a task of any length now, and again after each pause. */
    void repeat(Duration pause, Runnable task) {
        blocking.execute(() -> {
            try {
                task.run();
            } catch (RuntimeException failure) {
                LOG.warn("Background work failed, and will be tried again", failure);
            } finally {
                at(System.nanoTime() + pause.toNanos(), () -> repeat(pause, task));
            }
        });
    }

    void close() {
        deadlines.shutdownNow();
        roundTrips.shutdownNow();
        reads.shutdown();
        // Calls in flight still need the other two pools, whose threads end when idle.
    }

    private static ScheduledThreadPoolExecutor timer(String name, int threads) {
        ScheduledThreadPoolExecutor timer =
                new ScheduledThreadPoolExecutor(threads, daemons(name), new ThreadPoolExecutor.DiscardPolicy());
        timer.setRemoveOnCancelPolicy(true);
        return timer;
    }

    private static ThreadFactory daemons(String name) {
        CustomizableThreadFactory factory = new CustomizableThreadFactory(name);
        factory.setDaemon(true);
        return factory;
    }

    private static ForkJoinPool callbackPool() {
        ClassLoader application = ClassUtils.getDefaultClassLoader();
        ForkJoinPool.ForkJoinWorkerThreadFactory factory = pool -> {
            ForkJoinWorkerThread thread = ForkJoinPool.defaultForkJoinWorkerThreadFactory.newThread(pool);
            thread.setName("guard-async-" + thread.getId());
            thread.setContextClassLoader(application);
            return thread;
        };
        return new ForkJoinPool(ROUND_TRIP_THREADS, factory, null, true);
    }
}
