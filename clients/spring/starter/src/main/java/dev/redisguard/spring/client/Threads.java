package dev.redisguard.spring.client;

import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ForkJoinPool;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.util.ClassUtils;

/** The client's threads. Each kind of work has its own, so that no kind can starve another. */
public final class Threads {

    private static final Log LOG = LogFactory.getLog(Threads.class);
    private static final int ROUND_TRIP_THREADS = 16;

    private final ClassLoader application = ClassUtils.getDefaultClassLoader();
    private final ScheduledThreadPoolExecutor timer =
            new ScheduledThreadPoolExecutor(1, daemons("guard-timer"), new ThreadPoolExecutor.DiscardPolicy());
    private final ExecutorService blocking = Executors.newCachedThreadPool(daemons("guard-worker"));
    private final ExecutorService reads = Executors.newFixedThreadPool(ROUND_TRIP_THREADS, daemons("guard-read"));
    private final ForkJoinPool callbacks = new ForkJoinPool(
            ROUND_TRIP_THREADS,
            pool -> named(ForkJoinPool.defaultForkJoinWorkerThreadFactory.newThread(pool), "guard-async"),
            null,
            true);

    /** For loads and background work. */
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

    /** Runs a task that never blocks, again and again. */
    void tick(Duration pause, Runnable task) {
        timer.scheduleWithFixedDelay(() -> logged(task), pause.toNanos(), pause.toNanos(), TimeUnit.NANOSECONDS);
    }

    /** Runs a task of any length now, and again after each pause. */
    void repeat(Duration pause, Runnable task) {
        blocking.execute(() -> {
            logged(task);
            timer.schedule(() -> repeat(pause, task), pause.toNanos(), TimeUnit.NANOSECONDS);
        });
    }

    void close() {
        timer.shutdownNow();
        reads.shutdown();
        // Calls in flight still need the other two pools, whose threads end when idle.
    }

    private static void logged(Runnable task) {
        try {
            task.run();
        } catch (RuntimeException | Error failure) {
            LOG.warn("Background work failed, and will be tried again", failure);
        }
    }

    /** They inherit no thread-locals, or one caller's tenant would stay with a thread that serves others. */
    private ThreadFactory daemons(String name) {
        return task -> named(new Thread(null, task, name, 0, false), name);
    }

    private <T extends Thread> T named(T thread, String name) {
        thread.setName(name + "-" + thread.getId());
        thread.setDaemon(true);
        thread.setContextClassLoader(application);
        return thread;
    }
}
