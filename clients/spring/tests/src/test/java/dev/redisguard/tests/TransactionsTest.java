package dev.redisguard.tests;

import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardCacheManager;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.Cache;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** On MySQL's default isolation, under which a transaction keeps reading its first snapshot. */
@Tag("once")
class TransactionsTest {

    @AutoClose
    private static final Server SERVER = Server.withGuard();

    @AutoClose
    private static final App APP = App.on(
            SERVER,
            List.of(Ledger.class),
            "spring.autoconfigure.exclude=",
            "spring.datasource.url=jdbc:" + Support.env("GUARD_MYSQL_URL"));

    private final Ledger ledger = APP.bean(Ledger.class);
    private final long id = newId();
    private final String key = "guard:ledger::" + id;

    @BeforeEach
    void insertRow() {
        ledger.write(id, "old");
    }

    @ParameterizedTest
    @CsvSource({"true,key", "false,key", "true,all", "false,all", "true,tag", "false,tag"})
    void aRowFromAnOldSnapshotIsNotCached(boolean readOnly, String invalidation) {
        TransactionTemplate template = template();
        template.setReadOnly(readOnly);
        template.executeWithoutResult(status -> {
            ledger.select(id);
            elsewhere(() -> update(invalidation));
            assertThat(ledger.find(id)).isEqualTo("old");
        });
        assertThat(ledger.find(id)).isEqualTo("new");
    }

    @Test
    void aCheckedExceptionThatCommitsStillPurges() {
        ledger.find(id);
        assertThatThrownBy(() -> ledger.updateAndComplain(id, "new")).hasMessage("committed all the same");
        assertThat(ledger.find(id)).isEqualTo("new");
    }

    @Test
    void aRowFromAnOldSnapshotIsNotHandedToWaiters() {
        TransactionTemplate template = template();
        template.setReadOnly(true);
        AtomicReference<CompletableFuture<String>> waiter = new AtomicReference<>();
        template.executeWithoutResult(status -> {
            ledger.select(id);
            elsewhere(() -> ledger.update(id, "new"));
            APP.get("ledger", id, () -> {
                waiter.set(spawn(() -> ledger.find(id)));
                SERVER.awaitWaiters(key, 1);
                return ledger.select(id);
            });
        });
        assertThat(waiter.get().join()).isEqualTo("new");
    }

    @Test
    void aWriteThatIsReadThroughTheCacheAndRolledBackIsSeenByNobody() {
        inTransaction(status -> {
            ledger.write(id, "uncommitted");
            assertThat(ledger.find(id)).isEqualTo("uncommitted");
            assertThat(findElsewhere()).isEqualTo("old");
            status.setRollbackOnly();
        });
        assertThat(ledger.find(id)).isEqualTo("old");
    }

    @Test
    void aWriteRolledBackToASavepointIsNotCachedByTheCommit() {
        long other = newId();
        ledger.write(other, "old");
        inTransaction(status -> {
            Object savepoint = status.createSavepoint();
            ledger.write(id, "undone");
            ledger.find(id);
            ledger.save(other, "undone");
            status.rollbackToSavepoint(savepoint);
        });
        assertThat(List.of(ledger.find(id), ledger.find(other))).containsOnly("old");
    }

    @Test
    void theResultOfAMethodThatRollsItselfBackIsNotCached() {
        assertThat(ledger.findDryRun(id)).isEqualTo("dry run");
        assertThat(ledger.find(id)).isEqualTo("old");
    }

    @ParameterizedTest
    @ValueSource(strings = {"key", "all", "tag"})
    void anUpdateIsSeenByItsOwnTransactionAtOnceAndByOthersAfterTheCommit(String invalidation) {
        ledger.find(id);
        inTransaction(status -> {
            update(invalidation);
            assertThat(ledger.find(id)).isEqualTo("new");
            assertThat(findElsewhere()).isEqualTo("old");
        });
        assertThat(ledger.find(id)).isEqualTo("new");
    }

    @Test
    void otherCallbacksOfTheCommitFindTheEntryEvicted() {
        ledger.find(id);
        List<String> seen = new ArrayList<>();
        inTransaction(status -> {
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void afterCommit() {
                    seen.add(findElsewhere());
                }
            });
            ledger.update(id, "new");
        });
        assertThat(seen).containsExactly("new");
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aPutTakesEffectOnlyWithTheCommit(boolean commit) {
        Support.awaitQuiet(SERVER, "ledger");
        ledger.find(id);
        int loads = ledger.loads();
        inTransaction(status -> {
            ledger.save(id, "new");
            assertThat(findElsewhere()).isEqualTo("old");
            if (!commit) {
                status.setRollbackOnly();
            }
        });
        assertThat(ledger.find(id)).isEqualTo(commit ? "new" : "old");
        assertThat(ledger.loads()).isEqualTo(loads);
    }

    @Test
    void racingPutsLeaveTheCacheInAgreementWithTheDatabase() {
        for (int round = 0; round < 20; round++) {
            results(spawn(4, i -> ledger.save(id, "writer " + i)));
            assertThat(ledger.find(id)).isEqualTo(ledger.select(id));
        }
    }

    @Test
    void anIndependentCommitEvictsThoughTheOuterTransactionRollsBack() {
        ledger.find(id);
        inTransaction(status -> {
            ledger.updateIndependently(id, "new");
            assertThat(findElsewhere()).isEqualTo("new");
            status.setRollbackOnly();
        });
    }

    @Test
    void putIfAbsentTakesEffectAtOnceAndAPutIsSeenByItsOwnTransaction() {
        Cache cache = APP.cache("direct");
        inTransaction(status -> {
            assertThat(cache.putIfAbsent(id, "first")).isNull();
            assertThat(cache.putIfAbsent(id, "second").get()).isEqualTo("first");
            cache.put(id, "third");
            assertThat(cache.get(id, String.class)).isEqualTo("third");
            status.setRollbackOnly();
        });
        assertThat(cache.get(id, String.class)).isEqualTo("first");
    }

    @Test
    void aReadOnlyTransactionFillsAtOnce() {
        TransactionTemplate template = template();
        template.setReadOnly(true);
        template.executeWithoutResult(status -> {
            ledger.find(id);
            assertThat(SERVER.explain(key, "state")).isEqualTo("fresh");
        });
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aTransactionThatMayWriteFillsWhenItCommits(boolean outlastsItsLease) {
        inTransaction(status -> {
            ledger.find(id);
            assertThat(SERVER.explain(key, "state")).isNotEqualTo("fresh");
            until(() -> !outlastsItsLease || SERVER.explain(key, "state").equals("missing"));
        });
        assertThat(SERVER.explain(key, "state")).isEqualTo("fresh");
    }

    @Test
    void aSlowCommitIsNoFailureOfTheOriginAndStillFillsAKeyInDemand() {
        Support.awaitQuiet(SERVER, "ledger");
        long lapses = SERVER.info("guard_lapses");
        SlowLoad<String> next = SlowLoad.of("late");
        inTransaction(status -> {
            APP.get("ledger", id, () -> {
                spawn(() -> APP.get("ledger", id, next));
                SERVER.awaitWaiters(key, 1);
                return "committed";
            });
            next.awaitRuns(1);
        });
        assertThat(APP.get("ledger", id, Support.noLoad())).isEqualTo("committed");
        assertThat(SERVER.info("guard_lapses")).isEqualTo(lapses);
        next.finish();
    }

    @Test
    void aValueThatTheTransactionWentOnToChangeIsNotPublished() {
        inTransaction(status -> {
            ledger.write(id, "halfway");
            ledger.find(id);
            ledger.update(id, "new");
        });
        assertThat(ledger.find(id)).isEqualTo("new");
    }

    @Test
    void transactionsThatLoadEachOthersKeysDoNotDeadlock() {
        List<Long> ids = List.of(id, newId());
        ledger.write(ids.get(1), "old");
        SlowLoad<String> bothLoaded = SlowLoad.of("");
        var transactions = spawn(
                2,
                i -> template()
                        .execute(status -> ledger.find(ids.get(i)) + bothLoaded.get() + ledger.find(ids.get(1 - i))));
        bothLoaded.awaitRuns(2);
        bothLoaded.finish();
        assertThat(results(transactions)).containsOnly("oldold");
    }

    @Test
    void waitersOnATransactionalMethodTakeNoDatabaseConnection() {
        SlowLoad<String> load = SlowLoad.of("loaded");
        load.startIn(body -> APP.get("ledger", id, body));
        var moreThanThePool = spawn(30, i -> ledger.findInOwnTransaction(id));
        APP.awaitWaiters("ledger", 30);
        assertThat(ledger.select(id)).isEqualTo("old");
        load.finish();
        assertThat(results(moreThanThePool)).containsOnly("loaded");
    }

    @Test
    void aTransactionThatReadsUncommittedRowsNeverFills() {
        TransactionTemplate template = template();
        template.setIsolationLevel(TransactionDefinition.ISOLATION_READ_UNCOMMITTED);
        template.executeWithoutResult(status -> ledger.find(id));
        assertThat(SERVER.explain(key, "state")).isEqualTo("missing");
    }

    @Test
    void anEvictionThatFailsAfterTheCommitIsThrownAfterTheOtherCallbacksAndRetried() {
        ledger.find(id);
        AtomicBoolean calledBack = new AtomicBoolean();
        SERVER.cli("CONFIG", "SET", "min-replicas-to-write", "1");
        try {
            assertThatThrownBy(() -> inTransaction(status -> {
                        ledger.update(id, "new");
                        TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                            @Override
                            public void afterCommit() {
                                calledBack.set(true);
                            }
                        });
                    }))
                    .hasMessageContaining("will be retried");
            assertThat(calledBack).isTrue();
            assertThat(ledger.find(id)).isEqualTo("new");
        } finally {
            SERVER.cli("CONFIG", "SET", "min-replicas-to-write", "0");
            until(() -> APP.bean(GuardCacheManager.class).pendingInvalidations() == 0);
        }
        assertThat(SERVER.explain(key, "state")).isEqualTo("missing");
    }

    private void update(String invalidation) {
        switch (invalidation) {
            case "key" -> ledger.update(id, "new");
            case "all" -> ledger.updateAndClear(id, "new");
            default -> ledger.updateAndPurge(id, "new");
        }
    }

    private static TransactionTemplate template() {
        return new TransactionTemplate(APP.bean(PlatformTransactionManager.class));
    }

    private static void inTransaction(Consumer<TransactionStatus> work) {
        template().executeWithoutResult(work);
    }

    private static void elsewhere(Runnable work) {
        spawn(() -> Support.unchecked(Executors.callable(work))).join();
    }

    private String findElsewhere() {
        return spawn(() -> ledger.find(id)).join();
    }
}
