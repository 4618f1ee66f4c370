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

import dev.redisguard.spring.GuardUnavailableException.Reason;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.data.redis.core.StringRedisTemplate;

/** What the conformance suite cannot see: annotations, interrupts and the application's own connections. */
class WaitingTest {

    private final long id = newId();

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
}
