package dev.redisguard.tests;

import static dev.redisguard.tests.Support.assertRefused;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;

class OutageTest {

    @AutoClose
    private static final Server SERVER = Server.withGuard();

    @AutoClose
    private static final App APP = App.on(
            SERVER,
            "guard.timeout=2s",
            "guard.outage-max-loads=3",
            "guard.caches.near.local-max-size=10",
            "guard.caches.near.local-max-age=4s");

    private final Catalog catalog = APP.catalog;
    private final long id = newId();
    private Runnable repair = () -> {};

    @AfterEach
    void recoversUnaided() {
        repair.run();
        repair = () -> {};
        long probe = newId();
        until(() -> {
            catalog.find(probe, () -> "value");
            return SERVER.explain(Catalog.key(probe), "state").equals("fresh");
        });
        assertThat(APP.health()).startsWith("UP");
    }

    @Test
    void callersOfAHungRedisShareOneLoadAfterTheTimeout() {
        SERVER.freeze();
        repair = SERVER::thaw;
        SlowLoad<String> load = SlowLoad.of("value");
        var readers = spawn(50, i -> catalog.find(id, load));
        APP.awaitWaiters("items", 49);
        assertThat(load.runs()).isLessThanOrEqualTo(1);
        load.finish();
        assertThat(results(readers)).containsOnly("value");
        assertThat(load.runs())
                .as("one more, for any caller that began after the first")
                .isBetween(1, 2);
        assertThat(APP.health()).startsWith("DOWN").contains(SERVER.address());
    }

    @Test
    void loadsPastTheCapAreRefused() {
        kill();
        SlowLoad<String> load = SlowLoad.of("value");
        var admitted = spawn(3, i -> catalog.find(newId(), load));
        load.awaitRuns(3);
        assertRefused(() -> catalog.find(id, noLoad()), Reason.OUTAGE);
        assertRefused(() -> APP.template().getAll("items", newIds(5), String.class, TemplateTest::rows), Reason.OUTAGE);
        load.finish();
        assertThat(results(admitted)).containsOnly("value");
        assertThat(APP.template().getAll("items", newIds(5), String.class, TemplateTest::rows))
                .hasSize(5);
    }

    @Test
    void callersThatBeginDuringALoadShareTheNextOne() {
        kill();
        SlowLoad<String> older = SlowLoad.of("old");
        older.startIn(body -> catalog.find(id, body));
        AtomicInteger loads = new AtomicInteger();
        var late = spawn(20, i -> catalog.find(id, () -> "new " + loads.incrementAndGet()));
        APP.awaitWaiters("items", 20);
        older.finish();
        assertThat(results(late)).containsOnly("new 1");
    }

    @Test
    void aCallerWaitingInTheServerLoadsWhenItDies() {
        SERVER.cli("GUARD.GET", Catalog.key(id), "HOLD", "1h");
        var waiter = spawn(() -> catalog.find(id, () -> "value"));
        SERVER.awaitWaiters(Catalog.key(id), 1);
        kill();
        assertThat(waiter.join()).isEqualTo("value");
    }

    @Test
    void failedInvalidationsAreThrownAndRetriedUntilAcknowledged() {
        catalog.find(id, () -> "old");
        APP.get("others", id, () -> "old");
        SERVER.cli("SAVE");
        kill();
        assertThatThrownBy(() -> catalog.save(id, () -> "new")).hasMessageContaining("will be retried");
        assertThatThrownBy(() -> APP.template().clear("others")).hasMessageContaining("will be retried");
        assertThat(APP.health()).contains("pendingInvalidations=2");
        SERVER.start();
        repair = () -> {};
        assertThat(catalog.find(id, () -> "new")).isEqualTo("new");
        until(() -> APP.health().contains("pendingInvalidations=0"));
        assertThat(SERVER.cli("GUARD.PEEK", Catalog.key(id))).doesNotContain("old");
        assertThat(SERVER.cli("GUARD.PEEK", "guard:others::" + id)).isEqualTo("miss");
    }

    @Test
    void aLocalCopyServesDuringAnOutageUpToItsAge() {
        LocalTierTest.keepLocally(APP, id, "copy");
        kill();
        assertThat(APP.get("near", id, noLoad())).isEqualTo("copy");
        until(() -> APP.get("near", id, () -> "loaded").equals("loaded"));
    }

    @Test
    void aConnectionThatTheServerClosedIsNoOutage() {
        catalog.find(id, () -> "value");
        SERVER.cli("CLIENT", "KILL", "USER", "default");
        assertThat(catalog.find(id, noLoad())).isEqualTo("value");
    }

    @Test
    void aFullRedisStillServesAndInvalidates() {
        catalog.find(id, () -> "old");
        SERVER.cli("CONFIG", "SET", "maxmemory", "1");
        repair = () -> SERVER.cli("CONFIG", "SET", "maxmemory", "0");
        catalog.save(id, () -> "new");
        assertThat(catalog.find(id, () -> "new")).isEqualTo("new");
    }

    @Test
    @Tag("not-redisson") // It does not start without Redis.
    void anApplicationStartsWithoutRedisAndACapOfZeroRefusesEveryLoad() {
        kill();
        try (App strict = App.on(SERVER, "guard.outage-max-loads=0")) {
            assertRefused(() -> strict.catalog.find(id, noLoad()), Reason.OUTAGE);
        }
    }

    private void kill() {
        SERVER.kill();
        repair = SERVER::start;
    }
}
