package dev.redisguard.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.redisguard.spring.GuardUnavailableException;
import dev.redisguard.spring.GuardUnavailableException.Reason;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Waiting, threads and processes. */
final class Support {

    static final Duration PATIENCE = Duration.ofSeconds(60);

    private static final ExecutorService THREADS = Executors.newCachedThreadPool();
    private static final AtomicLong IDS = new AtomicLong(1000);

    private Support() {}

    /** An id that no other test uses. */
    static long newId() {
        return IDS.incrementAndGet();
    }

    static List<Long> newIds(int count) {
        return Stream.generate(Support::newId).limit(count).toList();
    }

    static void until(Callable<Boolean> condition) {
        await().atMost(PATIENCE)
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(20))
                .until(condition);
    }

    static <T> CompletableFuture<T> spawn(Supplier<T> task) {
        return CompletableFuture.supplyAsync(task, THREADS);
    }

    static <T> List<CompletableFuture<T>> spawn(int count, IntFunction<T> task) {
        return IntStream.range(0, count)
                .mapToObj(i -> spawn(() -> task.apply(i)))
                .toList();
    }

    static <T> List<T> results(List<CompletableFuture<T>> futures) {
        return futures.stream().map(CompletableFuture::join).toList();
    }

    static String env(String name) {
        return Objects.requireNonNull(System.getenv(name), name + " is not set: run `make test-clients`");
    }

    static String run(String... command) {
        return unchecked(() -> {
            Process process =
                    new ProcessBuilder(command).redirectErrorStream(true).start();
            String output = new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8).strip();
            assertThat(process.waitFor()).as(output).isZero();
            return output;
        });
    }

    static <T> T unchecked(Callable<T> step) {
        try {
            return step.call();
        } catch (RuntimeException failure) {
            throw failure;
        } catch (Exception failure) {
            throw new IllegalStateException(failure);
        }
    }

    /** Waits until a put of a new key would be stored, which it is not just after a start or a clear. */
    static void awaitQuiet(Server server, String cache) {
        until(() -> server.cli("GUARD.SETNULL", "guard:" + cache + "::" + newId(), "LAG", "2s")
                .equals("OK"));
    }

    static void assertRefused(Runnable read, Reason reason) {
        assertThatThrownBy(read::run)
                .isInstanceOfSatisfying(
                        GuardUnavailableException.class,
                        refusal -> assertThat(refusal.getReason()).isEqualTo(reason));
    }

    /** A loader for a read that must be served without one. */
    static <T> Supplier<T> noLoad() {
        return () -> {
            throw new AssertionError("This read must not load");
        };
    }
}
