package bench;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** Calls made at their planned moments. */
final class Replay {
    /** Where calls outnumber threads, one fails after queueing this long, so that a backlog ends. */
    private static final long QUEUE_MICROS = 1_000_000;

    /** Kept between plans, so that no thread starts or ends while calls are timed. */
    private static final ThreadPoolExecutor THREADS =
            new ThreadPoolExecutor(1, 1, 0, TimeUnit.SECONDS, new LinkedBlockingQueue<>());

    private record Call(long due, boolean write, long id) {}

    private record Outcome(long began, long ended, String value) {}

    private final Origin origin;
    private final List<Call> calls;

    Replay(String[] words) {
        long micros = Long.parseLong(words[4]);
        origin = new Origin(words[1], words[2], switch (words[3]) {
            case "sql" -> Database.source(micros);
            case "bulky" -> Origin.bulky(micros);
            default -> Origin.clock(micros);
        });
        calls = Arrays.stream(words, 6, words.length)
                .map(word -> word.split(":"))
                .map(call -> new Call(Long.parseLong(call[0]), call[1].equals("w"), Long.parseLong(call[2])))
                .toList();
        int threads = Math.max(Integer.parseInt(words[5]), THREADS.getCorePoolSize());
        THREADS.setMaximumPoolSize(threads);
        THREADS.setCorePoolSize(threads);
        THREADS.prestartAllCoreThreads();
    }

    /** Whether several callers all make the same call at once. */
    boolean isHerd() {
        return calls.size() > 1 && calls.stream().allMatch(calls.get(0)::equals);
    }

    String run(Rows rows, long start) throws InterruptedException, ExecutionException {
        List<Future<Outcome>> running = new ArrayList<>();
        // This thread sleeps until the last call has ended, so that it takes no time from them.
        var left = new CountDownLatch(calls.size());
        for (Call call : calls) {
            Origin.sleepUntil(start + call.due);
            long began = Origin.now();
            running.add(THREADS.submit(() -> {
                try {
                    return make(rows, call, began);
                } finally {
                    left.countDown();
                }
            }));
        }
        left.await();
        List<Outcome> outcomes = new ArrayList<>();
        for (Future<Outcome> outcome : running) {
            outcomes.add(outcome.get());
        }
        var done = new StringBuilder("done " + origin.loads);
        outcomes.forEach(outcome -> done.append(" " + outcome.began + ":" + outcome.ended + ":" + outcome.value));
        return done.toString();
    }

    private Outcome make(Rows rows, Call call, long began) {
        String value = "-1";
        try {
            if (calls.size() <= THREADS.getCorePoolSize() || Origin.now() - began < QUEUE_MICROS) {
                value = call.write ? origin.write(rows, call.id) : Origin.unpadded(origin.read(rows, call.id));
            }
        } catch (RuntimeException e) {
            System.err.println(e);
        }
        return new Outcome(began, Origin.now(), value);
    }
}
