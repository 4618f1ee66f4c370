package dev.redisguard.tests;

import static dev.redisguard.tests.Catalog.key;
import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.assertRefused;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.dao.QueryTimeoutException;
import org.springframework.data.redis.core.StringRedisTemplate;

class WaitingTest {

    private final long id = newId();

    @Test
    void twoProcessesMissingAHundredKeysLoadThemAllInParallelOnceEach() {
        List<Long> ids = newIds(100);
        SlowLoad<String> load = SlowLoad.of("value");
        var readers = spawn(200, i -> Shared.either(i).catalog.find(ids.get(i / 2), load));
        load.awaitRuns(100);
        load.finish();
        assertThat(results(readers)).containsOnly("value");
        assertThat(load.runs()).isEqualTo(100);
    }

    /** Ten keys are more than the eight waiting connections, so some are polled. */
    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void tenColdKeysWithAHundredCallersEachAreServedByOneRoundOfLoads(boolean sync) {
        List<Long> ids = newIds(10);
        SlowLoad<String> load = SlowLoad.of("value");
        var readers = spawn(1000, i -> {
            Catalog catalog = Shared.either(i / 10).catalog;
            return sync ? catalog.findSync(ids.get(i % 10), load) : catalog.find(ids.get(i % 10), load);
        });
        load.awaitRuns(10);
        until(() -> ONE.waiters("items") + TWO.waiters("items") == 990);
        load.finish();
        assertThat(results(readers)).containsOnly("value");
        assertThat(load.runs()).isEqualTo(10);
    }

    @Test
    void callersPilingUpOnAHungKeyHoldUpNeitherOtherKeysNorTheApplicationsConnections() {
        SlowLoad<String> hung = SlowLoad.of("late");
        hung.startIn(body -> ONE.catalog.find(id, body));
        var waiters = spawn(100, i -> TWO.catalog.find(id, noLoad()));
        TWO.awaitWaiters("items", 100);
        REDIS.awaitWaiters(key(id), 1);

        for (long other : newIds(20)) {
            TWO.catalog.find(other, () -> "other");
            assertThat(TWO.catalog.find(other, noLoad())).isEqualTo("other");
        }
        assertThat(TWO.bean(StringRedisTemplate.class).hasKey("none")).isFalse();
        assertThat(waiters).noneMatch(CompletableFuture::isDone);
        hung.finish();
        assertThat(results(waiters)).containsOnly("late");
    }

    @Test
    void whenTheLoaderThrowsAnotherCallerLoadsAndTheRestSucceed() {
        SlowLoad<String> failing = new SlowLoad<>(() -> {
            throw new QueryTimeoutException("origin");
        });
        var holder = failing.startIn(body -> ONE.catalog.find(id, body));
        AtomicInteger loads = new AtomicInteger();
        var waiters = spawn(20, i -> TWO.catalog.find(id, () -> "load " + loads.incrementAndGet()));
        TWO.awaitWaiters("items", 20);
        failing.finish();
        assertThatThrownBy(holder::join).hasRootCauseMessage("origin");
        assertThat(results(waiters)).containsOnly("load 1");
    }

    @Test
    void aCallerThatTookOverWhileWaitingLeavesOthersAbleToWaitInTheServer() {
        SlowLoad<String> skipped = SlowLoad.of("skip");
        skipped.startIn(body -> ONE.catalog.findUnless(id, body));
        SlowLoad<String> takeover = SlowLoad.of("value");
        var waiters = spawn(5, i -> TWO.catalog.find(id, takeover));
        TWO.awaitWaiters("items", 5);
        REDIS.awaitWaiters(key(id), 1);
        skipped.finish();
        takeover.awaitRuns(1);
        REDIS.awaitWaiters(key(id), 1);
        takeover.finish();
        assertThat(results(waiters)).containsOnly("value");
        assertThat(takeover.runs()).isOne();
    }

    @Test
    void anInterruptedWaiterLeavesNoLeaseBehind() {
        SlowLoad<String> skipped = SlowLoad.of("skip");
        var holder = skipped.startIn(body -> ONE.catalog.findUnless(id, body));
        CompletableFuture<Thread> thread = new CompletableFuture<>();
        var waiter = spawn(() -> {
            thread.complete(Thread.currentThread());
            assertRefused(() -> TWO.catalog.find(id, noLoad()), Reason.INTERRUPTED);
            return Thread.interrupted();
        });
        REDIS.awaitWaiters(key(id), 1);
        thread.join().interrupt();
        assertThat(waiter.join()).isTrue();
        skipped.finish();
        holder.join();
        until(() -> REDIS.explain(key(id), "state").equals("missing"));
    }

    @Test
    void aCallThatBeginsAfterAnInvalidationNeverSharesTheOlderLoad() {
        SlowLoad<String> older = SlowLoad.of("old");
        older.startIn(body -> ONE.catalog.find(id, body));
        var early = spawn(() -> TWO.catalog.find(id, noLoad()));
        REDIS.awaitWaiters(key(id), 1);

        REDIS.cli("GUARD.DEL", key(id));
        SlowLoad<String> newer = SlowLoad.of("new");
        newer.startIn(body -> ONE.catalog.find(id, body));
        var late = spawn(() -> TWO.catalog.find(id, noLoad()));
        TWO.awaitWaiters("items", 2);

        older.finish();
        assertThat(early.join()).isEqualTo("old");
        newer.finish();
        assertThat(late.join()).isEqualTo("new");
    }

    @Test
    void aLatecomerIsNotHeldUpByAnOlderLoadThatHangs() {
        SlowLoad<String> hung = SlowLoad.of("old");
        hung.startIn(body -> ONE.catalog.find(id, body));
        var early = spawn(() -> TWO.catalog.find(id, noLoad()));
        REDIS.awaitWaiters(key(id), 1);

        REDIS.cli("GUARD.DEL", key(id));
        SlowLoad<String> newer = SlowLoad.of("new");
        newer.startIn(body -> ONE.catalog.find(id, body));
        var late = spawn(() -> TWO.catalog.find(id, noLoad()));
        TWO.awaitWaiters("items", 2);
        newer.finish();
        assertThat(late.join()).isEqualTo("new");
        hung.finish();
        assertThat(early.join()).isIn("old", "new");
    }

    @Test
    void noReadIsOlderThanTheLastWriteAcknowledgedBeforeIt() {
        AtomicLong row = new AtomicLong();
        AtomicLong acknowledged = new AtomicLong();
        var writer = spawn(() -> {
            for (int i = 0; i < 300; i++) {
                Shared.either(i).catalog.change(id, row::incrementAndGet);
                acknowledged.set(row.get());
            }
            return true;
        });
        var readers = spawn(16, i -> {
            int stale = 0;
            do {
                long floor = acknowledged.get();
                stale += Long.parseLong(Shared.either(i).catalog.find(id, row::toString)) < floor ? 1 : 0;
            } while (!writer.isDone());
            return stale;
        });
        assertThat(writer.join()).isTrue();
        assertThat(results(readers)).containsOnly(0);
    }

    @Test
    void aSlowLoadKeepsItsLeasePastItsHold() {
        SlowLoad<String> slow = SlowLoad.of("value");
        slow.startIn(body -> ONE.get("brief", id, body));
        var waiter = spawn(() -> TWO.get("brief", id, noLoad()));
        await().during(Duration.ofMillis(2500)).until(() -> !waiter.isDone());
        slow.finish();
        assertThat(waiter.join()).isEqualTo("value");
    }

    @Test
    void callersOverTheServersBudgetTakeTurns() {
        REDIS.cli("GUARD.POLICY", "SET", "guard:budget::", "MAXLOADS", "2");
        SlowLoad<String> load = SlowLoad.of("value");
        var readers = spawn(20, i -> ONE.get("budget", newId(), load));
        ONE.awaitWaiters("budget", 18);
        load.awaitRuns(2);
        assertThat(load.runs()).isEqualTo(2);
        load.finish();
        assertThat(results(readers)).containsOnly("value");
    }
}
