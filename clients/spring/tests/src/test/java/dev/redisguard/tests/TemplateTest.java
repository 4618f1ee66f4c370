package dev.redisguard.tests;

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

import dev.redisguard.spring.GuardTemplate;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.dao.QueryTimeoutException;

class TemplateTest {

    private final GuardTemplate template = ONE.template();
    private final long id = newId();

    static Map<Long, String> rows(Collection<Long> ids) {
        return ids.stream().collect(Collectors.toMap(row -> row, row -> "row " + row));
    }

    @Test
    void aGenericTypeComesBack() {
        var type = new ParameterizedTypeReference<List<Long>>() {};
        template.get("lists", id, type, () -> List.of(1L));
        assertThat(template.get("lists", id, type, noLoad())).containsExactly(1L);
    }

    @Test
    void aBatchLoadsOnlyItsMissingKeysInOneCallAndRemembersAbsentOnes() {
        long missing = newId();
        long absent = newId();
        template.put("items", id, "cached");
        List<Set<Long>> calls = new ArrayList<>();
        for (int i = 0; i < 2; i++) {
            var values = template.getAll("items", List.of(missing, absent, id, missing), String.class, ids -> {
                calls.add(ids);
                return Map.of(missing, "loaded");
            });
            assertThat(values).containsExactly(Map.entry(missing, "loaded"), Map.entry(id, "cached"));
        }
        assertThat(calls).containsExactly(Set.of(missing, absent));
    }

    @Test
    void overlappingBatchesLoadEachKeyOnceWithoutDeadlock() {
        List<Long> ids = newIds(50);
        Queue<Long> loaded = new ConcurrentLinkedQueue<>();
        var batches = spawn(20, i -> {
            List<Long> mine = new ArrayList<>(ids.subList(i, i + 31));
            Collections.shuffle(mine);
            return Shared.either(i)
                    .template()
                    .getAll("items", mine, String.class, missing -> {
                        loaded.addAll(missing);
                        return rows(missing);
                    })
                    .equals(rows(mine));
        });
        assertThat(results(batches)).containsOnly(true);
        assertThat(loaded).containsExactlyInAnyOrderElementsOf(ids);
    }

    @Test
    void aBatchFillsItsOwnKeysBeforeItWaitsAndThenTakesOver() {
        long mine = newId();
        SlowLoad<String> skipped = SlowLoad.of("skip");
        skipped.startIn(body -> TWO.catalog.findUnless(id, body));
        var batch = spawn(() -> template.getAll("items", List.of(id, mine), String.class, TemplateTest::rows));
        REDIS.awaitWaiters(Catalog.key(id), 1);
        assertThat(TWO.catalog.find(mine, noLoad())).isEqualTo("row " + mine);
        skipped.finish();
        assertThat(batch.join()).isEqualTo(rows(List.of(id, mine)));
    }

    @Test
    void aBatchWhoseLoaderThrowsEndsAllItsLeases() {
        List<Long> ids = newIds(3);
        assertThatThrownBy(() -> template.getAll("items", ids, String.class, missing -> {
                    throw new QueryTimeoutException("origin");
                }))
                .hasMessage("origin");
        assertThat(ids)
                .allMatch(each -> REDIS.explain(Catalog.key(each), "lease_ms").equals("0"));
    }

    @Test
    void aStaleValueIsServedAtOnceWhileOneRefreshRunsInTheBackground() {
        template.put("stale", id, "old");
        template.softEvict("stale", id);
        SlowLoad<String> refresh = SlowLoad.of("new");
        assertThat(results(spawn(100, i -> Shared.either(i).get("stale", id, refresh))))
                .containsOnly("old");
        refresh.finish();
        until(() -> TWO.get("stale", id, refresh).equals("new"));
        assertThat(refresh.runs()).isOne();
    }

    @Test
    void aBatchRefreshesInTheBackgroundToo() {
        template.put("stale", id, "old");
        template.softEvict("stale", id);
        assertThat(template.getAll("stale", List.of(id), String.class, TemplateTest::rows))
                .containsValue("old");
        until(() -> TWO.get("stale", id, noLoad()).equals("row " + id));
    }

    @Test
    void clearTakesACacheNameAsTextAndNotAsAPattern() {
        template.put("glob*", id, "cleared");
        template.put("globe", id, "kept");
        template.clear("glob*");
        assertThat(ONE.get("glob*", id, () -> "new")).isEqualTo("new");
        assertThat(ONE.get("globe", id, noLoad())).isEqualTo("kept");
    }

    @Test
    void aCachesSettingsReachTheServerAndTheRestIsLeftToItsPolicy() {
        long absent = newId();
        REDIS.cli("GUARD.POLICY", "SET", "guard:timed::", "TTL", "9h", "STALE", "2h");
        ONE.get("timed", id, () -> "value");
        ONE.get("timed", absent, () -> null);
        assertThat(hoursLeft(id, "fresh_ms")).isEqualTo(1);
        assertThat(hoursLeft(id, "usable_ms")).isEqualTo(3);
        assertThat(hoursLeft(absent, "fresh_ms")).isEqualTo(2);
    }

    @Test
    void aLoadFromALaggingReplicaIsNotStoredSoonAfterAWrite() {
        template.evict("lagging", id);
        ONE.get("lagging", id, () -> "old");
        assertThat(ONE.get("lagging", id, () -> "new")).isEqualTo("new");
    }

    @Test
    void metersCountReadsAndLoads() {
        ONE.get("metered", id, () -> "value");
        ONE.get("metered", id, noLoad());
        ONE.get("metered", id, noLoad());
        assertThat(ONE.count("guard.reads", "metered", "miss")).isEqualTo(1);
        assertThat(ONE.count("guard.reads", "metered", "hit")).isEqualTo(2);
        assertThat(ONE.count("guard.loads", "metered", "filled")).isEqualTo(1);
    }

    private long hoursLeft(long row, String field) {
        return Math.round(Long.parseLong(REDIS.explain("guard:timed::" + row, field)) / 3_600_000.0);
    }
}
