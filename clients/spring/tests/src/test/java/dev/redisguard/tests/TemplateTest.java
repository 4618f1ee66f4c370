package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import dev.redisguard.spring.GuardTemplate;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.springframework.core.ParameterizedTypeReference;

class TemplateTest {

    private final GuardTemplate template = ONE.template();
    private final long id = newId();

    @Test
    void aGenericTypeComesBack() {
        var type = new ParameterizedTypeReference<List<Long>>() {};
        template.get("lists", id, type, () -> List.of(1L));
        assertThat(template.get("lists", id, type, noLoad())).containsExactly(1L);
    }

    @Test
    void aBatchAnswersInTheOrderOfItsIdsAndLoadsARepeatedOneOnce() {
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
    void aProcessWithALocalTierSeesItsOwnPutsAtOnce() {
        until(() -> ONE.get("near", id, () -> "old") != null && ONE.count("guard.local", "near", "local_hit") > 0);
        for (int i = 0; i < 100; i++) {
            template.put("near", id, "value " + i);
            assertThat(ONE.get("near", id, noLoad())).isEqualTo("value " + i);
        }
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
