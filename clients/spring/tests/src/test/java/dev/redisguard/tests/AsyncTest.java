package dev.redisguard.tests;

import static dev.redisguard.tests.Catalog.key;
import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.reactive.AbstractReactiveTransactionManager;
import org.springframework.transaction.reactive.GenericReactiveTransaction;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import org.springframework.transaction.reactive.TransactionalOperator;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

class AsyncTest {

    private final long id = newId();

    @Test
    void tenThousandFuturesWaitWithNoThreadsOfTheirOwn() {
        CompletableFuture<String> load = new CompletableFuture<>();
        startLoading(load);
        int threads = Thread.activeCount();
        var waiters = Stream.generate(() -> TWO.catalog.findLater(id, noLoad()))
                .limit(10_000)
                .toList();
        TWO.awaitWaiters("items", 10_000);
        assertThat(Thread.activeCount() - threads).isLessThan(100);
        load.complete("value");
        assertThat(results(waiters)).containsOnly("value");
    }

    @Test
    void syncFuturesShareOneLoad() {
        AtomicInteger loads = new AtomicInteger();
        Supplier<CompletableFuture<String>> body = () -> spawn(() -> "load " + loads.incrementAndGet());
        var readers = IntStream.range(0, 50)
                .mapToObj(i -> Shared.either(i).catalog.findLaterSync(id, body))
                .toList();
        assertThat(results(readers)).containsOnly("load 1");
    }

    @Test
    void cancellingTheHoldersFutureLetsAnotherCallerLoad() {
        CompletableFuture<String> holder = startLoading(new CompletableFuture<>());
        var waiter = spawn(() -> TWO.catalog.find(id, () -> "taken over"));
        REDIS.awaitWaiters(key(id), 1);
        holder.cancel(true);
        assertThat(waiter.join()).isEqualTo("taken over");
    }

    @Test
    void aFailedFutureReportsTheFailure() {
        double failures = REDIS.info("guard_failures");
        assertThatThrownBy(
                        ONE.catalog.findLater(id, () -> CompletableFuture.failedFuture(new IOException("origin")))
                                ::join)
                .hasRootCauseMessage("origin");
        until(() -> REDIS.info("guard_failures") == failures + 1);
    }

    @Test
    void aMonoTakesALeaseOnlyWhileItIsSubscribed() {
        Mono<String> hung = ONE.catalog.findMono(id, Mono.never());
        assertThat(TWO.catalog.findUnless(id, () -> "skip")).isEqualTo("skip");
        var subscription = hung.subscribe();
        until(() -> REDIS.explain(key(id), "state").equals("placeholder"));
        subscription.dispose();
        assertThat(TWO.catalog.findMono(id, Mono.just("value")).block()).isEqualTo("value");
        assertThat(hung.block()).isEqualTo("value");
    }

    @Test
    void anEmptyMonoAndAFluxAreCached() {
        assertThat(ONE.catalog.findMono(id, Mono.empty()).block()).isNull();
        assertThat(TWO.catalog.findMono(id, Mono.just("loaded")).block()).isNull();
        assertThat(ONE.catalog.findFlux(id, Flux.just(1L, 2L)).collectList().block())
                .containsExactly(1L, 2L);
        assertThat(TWO.catalog.findFlux(id, Flux.just(3L)).collectList().block())
                .containsExactly(1L, 2L);
    }

    @Test
    void aResultIsStoredByTheTimeItsCallerHasIt() {
        for (long key : newIds(30)) {
            Supplier<CompletableFuture<String>> body = () -> spawn(() -> "value");
            switch ((int) key % 3) {
                case 0 -> ONE.catalog.findLater(key, body).join();
                case 1 -> ONE.catalog.findLaterSync(key, body).join();
                default -> ONE.catalog.findMono(key, Mono.fromFuture(body)).block();
            }
            assertThat(TWO.cache("items").get(key, String.class)).isEqualTo("value");
        }
    }

    @Test
    void aFluxIsCachedWholeThoughItsFirstCallerTakesOneItem() {
        CompletableFuture<Long> second = new CompletableFuture<>();
        assertThat(ONE.catalog
                        .findFlux(id, Flux.just(1L).concatWith(Mono.fromFuture(second)))
                        .blockFirst())
                .isOne();
        second.complete(2L);
        assertThat(TWO.catalog.findFlux(id, Flux.just(3L)).toIterable()).containsExactly(1L, 2L);
    }

    @Test
    @Tag("once")
    void coroutinesOnOneThreadShareOneLoad() {
        try (App app = App.on(REDIS, List.of(Suspending.class))) {
            Suspending suspending = app.bean(Suspending.class);
            CompletableFuture<String> load = new CompletableFuture<>();
            var callers = spawn(() -> SuspendingKt.findTogether(suspending, id, 10, load));
            app.awaitWaiters("items", 9);
            load.complete("value");
            assertThat(callers.join()).hasSize(10).containsOnly(new Suspending.Row("value", 1));
            assertThat(SuspendingKt.findTogether(suspending, id, 1, load).get(0).getShouted())
                    .isEqualTo("VALUE");
        }
    }

    @Test
    void aPublisherAndACompletionStageAreCached() {
        assertThat(Flux.from(ONE.catalog.findPublisher(id, Mono.just(1L))).toIterable())
                .containsExactly(1L);
        assertThat(Flux.from(TWO.catalog.findPublisher(id, Flux.just(2L))).toIterable())
                .containsExactly(1L);
        assertThat(ONE.catalog
                        .findStage(id, () -> "value")
                        .toCompletableFuture()
                        .join())
                .isEqualTo("value");
        assertThat(TWO.catalog.findStage(id, noLoad()).toCompletableFuture().join())
                .isEqualTo("value");
    }

    @Test
    void aReactiveTransactionCachesNothingAndEvictsAgainWhenItCommits() {
        var transaction = TransactionalOperator.create(new NoDatabase());
        transaction
                .transactional(ONE.catalog.findMono(id, Mono.just("uncommitted")))
                .block();
        assertThat(TWO.catalog.find(id, () -> "old")).isEqualTo("old");

        Mono<String> reloadedBeforeCommit = ONE.catalog
                .changeMono(id, Mono.just("done"))
                .then(Mono.fromFuture(() -> spawn(() -> TWO.catalog.find(id, () -> "old"))));
        assertThat(transaction.transactional(reloadedBeforeCommit).block()).isEqualTo("old");
        assertThat(TWO.catalog.find(id, () -> "new")).isEqualTo("new");
    }

    private CompletableFuture<String> startLoading(CompletableFuture<String> load) {
        AtomicBoolean started = new AtomicBoolean();
        CompletableFuture<String> holder = ONE.catalog.findLater(id, () -> {
            started.set(true);
            return load;
        });
        until(started::get);
        return holder;
    }

    @SuppressWarnings("serial")
    private static final class NoDatabase extends AbstractReactiveTransactionManager {

        @Override
        protected Object doGetTransaction(TransactionSynchronizationManager manager) {
            return new Object();
        }

        @Override
        protected Mono<Void> doBegin(
                TransactionSynchronizationManager manager, Object transaction, TransactionDefinition definition) {
            return Mono.empty();
        }

        @Override
        protected Mono<Void> doCommit(TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
            return Mono.empty();
        }

        @Override
        protected Mono<Void> doRollback(TransactionSynchronizationManager manager, GenericReactiveTransaction status) {
            return Mono.empty();
        }
    }
}
