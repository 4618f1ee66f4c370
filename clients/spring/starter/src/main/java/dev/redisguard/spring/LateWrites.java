package dev.redisguard.spring;

import dev.redisguard.spring.client.Client;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.support.NoOpCache;

/**
 * The evictions and purges that follow one invocation, however it ends: a method that throws or is cancelled may have
 * written all the same. Spring would skip them then, and after one that failed, and would cut a Flux short for them.
 */
final class LateWrites {

    private static final Log LOG = LogFactory.getLog(LateWrites.class);

    /**
     * How the method ended.
     *
     * @param items its result, or as many as a Flux has given
     * @param failures what went wrong in the writes
     */
    record Outcome(boolean succeeded, List<?> items, boolean isMany, List<RuntimeException> failures) {

        boolean hasResult() {
            return succeeded || !items.isEmpty();
        }

        Object result() {
            return isMany ? items : items.isEmpty() ? null : items.get(0);
        }

        void attempt(Runnable step) {
            try {
                step.run();
            } catch (RuntimeException failure) {
                failures.add(failure);
            }
        }
    }

    private final Call call;
    private final List<Consumer<Outcome>> writes = new ArrayList<>(0);
    private final Map<String, Runnable> repeats = new HashMap<>();
    private int targets;
    private boolean gathers;
    private boolean usesResult;
    private Client client;

    LateWrites(Call call) {
        this.call = call;
    }

    void add(Eviction eviction, Client owner) {
        client = owner;
        writes.add(eviction::send);
        usesResult |= eviction.usesResult();
        targets += eviction.caches().size();
        if (targets > 1) {
            gather();
        }
    }

    void add(Purge purge, List<Region> regions, Client owner) {
        client = owner;
        writes.add(outcome -> purge.send(call, Writer.ofTags(call, client), regions, outcome));
        usesResult |= purge.usesResult();
        gather();
    }

    /** Has an eviction that came before the method run again after it, as a reader may have reloaded the old row. */
    synchronized void repeat(String key, Runnable eviction) {
        repeats.put(key, eviction);
    }

    synchronized void cancelRepeat(String key) {
        repeats.remove(key);
    }

    synchronized boolean isEmpty() {
        return writes.isEmpty() && repeats.isEmpty();
    }

    boolean usesResult() {
        return usesResult;
    }

    void afterReturn(Object result) {
        if (!isEmpty()) {
            afterSuccess(Collections.singletonList(result), false);
        }
    }

    /** Tries them all, and then throws what went wrong. */
    void afterSuccess(List<?> items, boolean isMany) {
        List<RuntimeException> failures = send(new Outcome(true, items, isMany, new ArrayList<>(0)));
        if (!failures.isEmpty()) {
            RuntimeException first = failures.get(0);
            failures.stream().filter(other -> other != first).forEach(first::addSuppressed);
            throw first;
        }
    }

    /** The caller has an exception of its own, or has gone. */
    void afterFailure(List<?> items, boolean isMany) {
        if (!isEmpty() && call.hasLoaded()) {
            send(new Outcome(false, items, isMany, new ArrayList<>(0)))
                    .forEach(failure -> LOG.warn("Cannot invalidate after a method that did not succeed", failure));
        }
    }

    /** A caller that gives up does not stop the method, so they are sent then, and again when it ends. */
    <T> CompletableFuture<T> after(CompletableFuture<T> result) {
        if (isEmpty()) {
            return result;
        }
        BiConsumer<T, Throwable> send = (value, failure) -> {
            if (failure == null) {
                afterReturn(value);
            } else {
                afterFailure(List.of(), false);
            }
        };
        CompletableFuture<T> sent =
                result.isDone() ? result.whenComplete(send) : result.whenCompleteAsync(send, call.loaders());
        CompletableFuture<T> callers = sent.copy();
        callers.whenComplete((value, failure) -> {
            if (!sent.isDone()) {
                call.loaders().execute(() -> afterFailure(List.of(), false));
            }
        });
        return callers;
    }

    /** Several writes go together, keys before purges. */
    private void gather() {
        gathers = true;
        call.gatherIn(client.invalidations());
    }

    private synchronized List<RuntimeException> send(Outcome outcome) {
        if (gathers) {
            call.gatherIn(client.invalidations());
        }
        repeats.values().forEach(outcome::attempt);
        writes.forEach(write -> outcome.attempt(() -> write.accept(outcome)));
        outcome.attempt(() -> {
            try {
                call.sendGathered();
            } catch (RuntimeException failure) {
                call.errorHandler.handleCacheEvictError(failure, new NoOpCache("(several)"), "");
            }
        });
        return outcome.failures;
    }
}
