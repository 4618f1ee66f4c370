package dev.redisguard.tests;

import static dev.redisguard.tests.Catalog.key;
import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.assertRefused;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.spawn;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import java.io.IOException;
import java.util.NoSuchElementException;
import java.util.Optional;
import org.junit.jupiter.api.Test;
import org.springframework.dao.QueryTimeoutException;

class AnnotationsTest {

    private final Catalog one = ONE.catalog;
    private final Catalog two = TWO.catalog;
    private final long id = newId();

    @Test
    void aLoadedValueIsAHitEverywhereUntilItIsEvicted() {
        assertThat(one.find(id, () -> "old")).isEqualTo("old");
        assertThat(two.find(id, noLoad())).isEqualTo("old");
        assertThat(two.findSync(id, noLoad())).isEqualTo("old");
        two.evict(id);
        assertThat(one.find(id, () -> "new")).isEqualTo("new");
    }

    @Test
    void nullAndAnEmptyOptionalBecomeNullMarkers() {
        assertThat(one.findOptional(id, () -> null)).isEmpty();
        assertThat(REDIS.explain(key(id), "state")).isEqualTo("null");
        assertThat(two.find(id, noLoad())).isNull();
        assertThat(two.findOptional(id, noLoad())).isEmpty();
    }

    @Test
    void unlessReleasesTheLease() {
        one.findUnless(id, () -> "skip");
        assertThat(REDIS.explain(key(id), "state")).isEqualTo("missing");
    }

    @Test
    void aCheckedExceptionReachesTheCallerAsItIsAndEndsTheLease() {
        IOException failure = new IOException("origin");
        assertThatThrownBy(() -> one.findChecked(id, () -> {
                    throw failure;
                }))
                .isSameAs(failure);
        assertThat(REDIS.explain(key(id), "lease_ms")).isEqualTo("0");
    }

    @Test
    void aFailureRestsTheKeyAndIsNotStoredAsNull() {
        assertThatThrownBy(() -> one.findImpatiently(id, () -> {
                    throw new QueryTimeoutException("origin");
                }))
                .hasMessage("origin");
        assertRefused(() -> two.findImpatiently(id, noLoad()), Reason.FAILED);
    }

    @Test
    void aNotFoundExceptionIsNoFailureOfTheOrigin() {
        assertThatThrownBy(() -> one.findImpatiently(id, Optional.<String>empty()::orElseThrow))
                .isInstanceOf(NoSuchElementException.class);
        assertThat(two.findImpatiently(id, () -> "found")).isEqualTo("found");
    }

    @Test
    void runningOutOfTimeThrowsEvenUnderAnErrorHandlerThatSwallows() {
        SlowLoad<String> load = SlowLoad.of("slow");
        var holder = load.startIn(body -> one.findImpatiently(id, body));
        assertRefused(() -> two.findImpatiently(id, noLoad()), Reason.LOADING);
        load.finish();
        assertThat(holder.join()).isEqualTo("slow");
    }

    @Test
    void aPutReplacesTheValueAndFencesALoad() {
        Support.awaitQuiet(REDIS, "items");
        SlowLoad<String> load = SlowLoad.of("old");
        var holder = load.startIn(body -> one.find(id, body));
        two.save(id, () -> "new");
        load.finish();
        holder.join();
        assertThat(one.find(id, noLoad())).isEqualTo("new");
    }

    @Test
    void aPutThatAnotherOvertakesDoesNotLeaveTheOlderValue() {
        SlowLoad<String> committedFirst = SlowLoad.of("older");
        var slow = committedFirst.startIn(body -> one.save(id, body));
        two.save(id, () -> "newer");
        committedFirst.finish();
        slow.join();
        assertThat(two.find(id, () -> "newer")).isEqualTo("newer");
    }

    @Test
    void aPutThatAnEvictionOvertakesDoesNotBringTheRowBack() {
        SlowLoad<String> update = SlowLoad.of("updated");
        var slow = update.startIn(body -> one.save(id, body));
        two.evict(id);
        update.finish();
        slow.join();
        assertThat(two.find(id, () -> null)).isNull();
    }

    @Test
    void anEvictionBeforeTheMethodAlsoRemovesWhatWasLoadedDuringIt() {
        one.find(id, () -> "old");
        one.changeAfterEvicting(
                id,
                () -> assertThat(spawn(() -> two.find(id, () -> "reloaded")).join())
                        .isEqualTo("reloaded"));
        assertThat(two.find(id, () -> "new")).isEqualTo("new");
    }

    @Test
    void allEntriesEmptiesOneCacheAndFencesItsLoads() {
        long loading = newId();
        one.findInTwo(id, () -> "old");
        SlowLoad<String> load = SlowLoad.of("old");
        var holder = load.startIn(body -> one.find(loading, body));
        two.evictAll();
        load.finish();
        holder.join();
        assertThat(one.find(id, () -> "new")).isEqualTo("new");
        assertThat(one.find(loading, () -> "new")).isEqualTo("new");
        assertThat(ONE.get("others", id, noLoad())).isEqualTo("old");
    }

    @Test
    void aHitInTheSecondCacheReleasesTheLeaseOnTheFirst() {
        ONE.get("others", id, () -> "second");
        assertThat(one.findInTwo(id, noLoad())).isEqualTo("second");
        assertThat(REDIS.explain(key(id), "state")).isEqualTo("missing");
    }

    @Test
    void aMissWithoutATokenNeverStores() {
        SlowLoad<String> load = SlowLoad.of("holder");
        var holder = load.startIn(body -> TWO.get("others", id, body));
        assertThat(one.findInTwo(id, () -> "mine")).isEqualTo("mine");
        assertThat(REDIS.explain("guard:others::" + id, "state")).isEqualTo("placeholder");
        load.finish();
        holder.join();
    }

    @Test
    void aLoaderThatReadsItsOwnKeyNeitherWaitsNorTakesTheToken() {
        assertThat(one.find(id, () -> one.find(id, () -> "inner") + "+outer")).isEqualTo("inner+outer");
        assertThat(two.find(id, noLoad())).isEqualTo("inner+outer");
    }

    @Test
    void whileOneCallerRefreshesTheRestGetTheOldValue() {
        one.findOrStale(id, () -> "old");
        ONE.template().softEvict("stale", id);
        SlowLoad<String> load = SlowLoad.of("new");
        var refresher = load.startIn(body -> one.findOrStale(id, body));
        assertThat(two.findOrStale(id, noLoad())).isEqualTo("old");
        load.finish();
        assertThat(refresher.join()).isEqualTo("new");
        assertThat(two.findOrStale(id, noLoad())).isEqualTo("new");
    }
}
