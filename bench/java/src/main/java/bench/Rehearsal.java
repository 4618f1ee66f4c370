package bench;

import java.time.Duration;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/**
 * Herds that nobody times, run before the first that is. A herd passes through the code after a wait too seldom for the
 * JIT, which would otherwise still be compiling it in the timed rounds.
 */
final class Rehearsal {
    private static final Duration LENGTH = Duration.ofSeconds(8);
    private static final Duration LOAD = Duration.ofMillis(5);
    private static final int CALLERS = 100;

    /** Waiters renew, repeat or poll meanwhile. Code compiled without having seen that is thrown away when they do. */
    private static final Duration LONG_LOAD = Duration.ofMillis(2_200);

    private boolean held;

    void before(Replay planned, Rows rows) throws InterruptedException, ExecutionException {
        if (held || !planned.isHerd()) {
            return;
        }
        held = true;
        herd(rows, CALLERS, 1, LONG_LOAD);
        long start = System.nanoTime();
        for (int round = 0; System.nanoTime() - start < LENGTH.toNanos(); round++) {
            // Many keys exercise the fill, and few the wait.
            herd(rows, CALLERS, 1 + round % 20, LOAD);
        }
    }

    private static void herd(Rows rows, int callers, int keys, Duration load)
            throws InterruptedException, ExecutionException {
        String calls = IntStream.range(0, callers).mapToObj(n -> " 0:r:" + n % keys).collect(Collectors.joining());
        String plan = "plan steady " + UUID.randomUUID() + " clock " + load.toNanos() / 1_000 + " " + callers + calls;
        new Replay(plan.split(" ")).run(rows, Origin.now());
    }
}
