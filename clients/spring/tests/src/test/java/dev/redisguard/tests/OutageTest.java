package dev.redisguard.tests;

import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardTemplate;
import dev.redisguard.spring.GuardUnavailableException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** What the conformance suite cannot see: pauses, puts, nested annotations, and the health report. */
class OutageTest {

    @AutoClose
    private static final Server SERVER = Server.withGuard("guard.after-crash keep");

    @AutoClose
    private static final App APP = App.on(SERVER, "guard.timeout=2s", "guard.outage-max-loads=1");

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
        until(() -> APP.health().startsWith("UP") && APP.health().contains("pendingInvalidations=0"));
    }

    @Test
    void aHungRedisShowsInTheHealthReport() {
        SERVER.freeze();
        repair = SERVER::thaw;
        until(() -> APP.health().startsWith("DOWN"));
        assertThat(APP.health()).contains(SERVER.address());
    }

    /** The value outgrows the socket's buffers, so most of it can come only after the pause. */
    @Test
    void aPauseOfTheJvmIsNoOutage() {
        String large = "v".repeat(16 << 20);
        catalog.find(id, () -> large);
        SERVER.freeze();
        repair = SERVER::thaw;
        var reader = new CompletableFuture<Thread>();
        var read = Support.spawn(() -> {
            reader.complete(Thread.currentThread());
            return catalog.find(id, noLoad());
        });
        until(() -> Arrays.stream(reader.join().getStackTrace())
                .anyMatch(frame -> frame.getClassName().endsWith("Link")));
        SERVER.thawWhileThisJvmStops(Duration.ofSeconds(3));
        assertThat(read.join().length()).isEqualTo(large.length());
        catalog.evict(id);
    }

    @Test
    void waitersThatMissTheirAnswerDoNotEachFetchTheValue() {
        String large = "v".repeat(100_000);
        SlowLoad<String> load = SlowLoad.of(large);
        load.startIn(body -> catalog.find(id, body));
        var waiters = Support.spawn(200, i -> catalog.find(id, load));
        APP.awaitWaiters("items", 200);
        SERVER.cli("ACL", "SETUSER", "default", "-guard.listen");
        repair = () -> SERVER.cli("ACL", "SETUSER", "default", "+guard.listen");
        until(() -> APP.health().startsWith("DOWN"));
        long before = SERVER.info("total_net_output_bytes");
        load.finish();
        assertThat(Support.results(waiters)).containsOnly(large);
        assertThat((SERVER.info("total_net_output_bytes") - before) / large.length())
                .isLessThan(50);
    }

    @Test
    void aRefusedTagPurgeHidesTaggedEntriesAndNoOthers() {
        long absent = newId();
        long untagged = newId();
        GuardTemplate guard = APP.template();
        guard.get("items", id, String.class, () -> "old", value -> List.of("row"));
        guard.get("items", absent, String.class, () -> null, value -> List.of("row"));
        APP.get("items", untagged, () -> "kept");
        SERVER.cli("CONFIG", "SET", "min-replicas-to-write", "1");
        repair = () -> SERVER.cli("CONFIG", "SET", "min-replicas-to-write", "0");
        assertThatThrownBy(() -> guard.purgeTags("row")).hasMessageContaining("will be retried");
        assertThat(APP.get("items", id, () -> "new")).isEqualTo("new");
        assertThat(APP.get("items", absent, () -> "inserted")).isEqualTo("inserted");
        assertThat(APP.cache("items").get(id)).isNull();
        assertThat(APP.get("items", untagged, noLoad())).isEqualTo("kept");
        assertThat(guard.getAll("items", List.of(id, untagged), String.class, ids -> Map.of(id, "new")))
                .isEqualTo(Map.of(id, "new", untagged, "kept"));
    }

    @Test
    void aFailedPutOrClearIsThrownCountedAndRetriedAsAnInvalidation() {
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
    void aPageThatFillsTheCapStillGetsItsParts() {
        kill();
        String page = catalog.find(id, () -> {
            assertThatThrownBy(Support.spawn(() -> catalog.find(newId(), () -> "another page"))::join)
                    .hasCauseInstanceOf(GuardUnavailableException.class);
            var rows = APP.template().getAll("items", List.of(0L), String.class, ids -> Map.of(0L, "row"));
            return catalog.find(newId(), () -> "list of " + catalog.find(newId(), () -> rows.get(0L)));
        });
        assertThat(page).isEqualTo("list of row");
    }

    @Test
    void aPutInAFullRedisEvicts() {
        catalog.find(id, () -> "old");
        SERVER.cli("CONFIG", "SET", "maxmemory", "1");
        repair = () -> SERVER.cli("CONFIG", "SET", "maxmemory", "0");
        catalog.save(id, () -> "new");
        assertThat(catalog.find(id, () -> "new")).isEqualTo("new");
    }

    private void kill() {
        SERVER.kill();
        repair = SERVER::start;
    }
}
