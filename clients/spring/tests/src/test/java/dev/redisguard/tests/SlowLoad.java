package dev.redisguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.function.Supplier;

/** A loader that counts its runs, and returns only once it is told to. */
final class SlowLoad<T> implements Supplier<T> {

    private final Supplier<T> result;
    private final AtomicInteger runs = new AtomicInteger();
    private final CountDownLatch finished = new CountDownLatch(1);

    SlowLoad(Supplier<T> result) {
        this.result = result;
    }

    static SlowLoad<String> of(String value) {
        return new SlowLoad<>(() -> value);
    }

    @Override
    public T get() {
        runs.incrementAndGet();
        assertThat(Support.unchecked(() -> finished.await(2, TimeUnit.MINUTES))).isTrue();
        return result.get();
    }

    /** Starts a read on another thread, and returns when it is inside this loader. */
    <R> CompletableFuture<R> startIn(Function<Supplier<T>, R> read) {
        int before = runs();
        CompletableFuture<R> reader = Support.spawn(() -> read.apply(this));
        awaitRuns(before + 1);
        return reader;
    }

    int runs() {
        return runs.get();
    }

    void awaitRuns(int count) {
        Support.until(() -> runs() >= count);
    }

    void finish() {
        finished.countDown();
    }
}
