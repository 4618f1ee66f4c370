package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class LocalTierTest {

    private final long id = newId();
    private final String key = "guard:near::" + id;

    /** Reads until the value comes from the local tier. */
    static void keepLocally(App app, long id, String value) {
        double before = app.count("guard.local", "near", "local_hit");
        until(() -> app.get("near", id, () -> value).equals(value)
                && app.count("guard.local", "near", "local_hit") > before);
    }

    @ParameterizedTest
    @ValueSource(strings = {"GUARD.DEL", "DEL"})
    void anInvalidationFromElsewhereRemovesTheCopy(String command) {
        keepLocally(ONE, id, "old");
        REDIS.cli(command, key);
        until(() -> ONE.get("near", id, () -> "new").equals("new"));
    }

    @Test
    void aFlushRemovesEveryCopy() {
        keepLocally(ONE, id, "old");
        REDIS.cli("FLUSHALL");
        until(() -> ONE.get("near", id, () -> "new").equals("new"));
    }

    @Test
    void aProcessSeesItsOwnWritesAtOnce() {
        keepLocally(ONE, id, "old");
        for (int i = 0; i < 100; i++) {
            ONE.template().put("near", id, "value " + i);
            assertThat(ONE.get("near", id, noLoad())).isEqualTo("value " + i);
        }
    }

    @Test
    void aChangeThatIsMissedWhileTrackingIsLostLeavesNoOldCopy() {
        keepLocally(ONE, id, "old");
        REDIS.cli("CLIENT", "KILL", "USER", "default");
        REDIS.cli("GUARD.SETJ", key, "\"new\"");
        keepLocally(ONE, id, "new");
    }

    @Test
    void aCopyIsNotUsedPastTheEntrysFreshness() {
        REDIS.cli("GUARD.SETJ", key, "\"old\"", "TTL", "500ms", "STALE", "1h");
        await().atMost(Duration.ofSeconds(30))
                .until(() -> ONE.get("near", id, () -> "new").equals("new"));
    }
}
