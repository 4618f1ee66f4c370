package dev.redisguard.tests;

import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.MethodOrderer;
import org.junit.jupiter.api.Order;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestMethodOrder;

@TestMethodOrder(MethodOrderer.OrderAnnotation.class)
class ClusterTest {

    private static final List<Server> NODES =
            Stream.generate(ClusterTest::node).limit(3).toList();

    @AutoClose
    private static App app;

    @BeforeAll
    static void formCluster() {
        List<String> create = new ArrayList<>(List.of("--cluster", "create"));
        NODES.forEach(node -> create.add(node.address()));
        create.add("--cluster-yes");
        NODES.get(0).cli(create.toArray(String[]::new));
        until(() -> NODES.stream().allMatch(node -> node.cli("CLUSTER", "INFO").contains("cluster_state:ok")));
        app = new App(
                List.of(GatedIds.class),
                "spring.data.redis.cluster.nodes=" + NODES.get(0).address(),
                "spring.data.redis.username=app",
                "spring.data.redis.password=secret",
                "guard.caches.near.local-max-size=100");
    }

    @AfterAll
    static void stopCluster() {
        NODES.forEach(Server::close);
    }

    @Test
    @Order(1)
    void theGateIsBuiltOnEveryPrimary() {
        NODES.forEach(GatedIds::awaitSealed);
        assertThat(GatedIds.loadsOfAbsentIds(app)).isLessThanOrEqualTo(1);
        List<Long> real = LongStream.range(0, 100).boxed().toList();
        assertThat(app.template().getAll("gated", real, String.class, TemplateTest::rows))
                .hasSameSizeAs(real);
    }

    @Test
    void callersWaitOnTheNodeOfTheirKey() {
        List<Long> ids = newIds(12);
        SlowLoad<String> load = SlowLoad.of("value");
        var readers = spawn(60, i -> app.catalog.find(ids.get(i % 12), load));
        until(() -> NODES.stream().mapToLong(node -> node.info("guard_waiters")).sum() == 12);
        load.finish();
        assertThat(results(readers)).containsOnly("value");
        assertThat(load.runs()).isEqualTo(12);
        assertThat(NODES).allMatch(node -> node.cli("CLIENT", "LIST").contains("user=app"));
    }

    @Test
    void aBatchAndAllEntriesSpanEveryNodeAndFenceLoads() {
        List<Long> ids = newIds(1500);
        assertThat(app.template().getAll("items", ids, String.class, TemplateTest::rows))
                .isEqualTo(TemplateTest.rows(ids));
        assertThat(NODES).allMatch(node -> !node.cli("KEYS", "guard:items::*").isEmpty());
        SlowLoad<String> load = SlowLoad.of("old");
        var holders = spawn(10, i -> app.catalog.find(newId(), load));
        load.awaitRuns(10);
        app.catalog.evictAll();
        load.finish();
        results(holders);
        assertThat(NODES).allMatch(node -> node.cli("KEYS", "guard:items::*").isEmpty());
    }

    @Test
    void readsAndWritesFollowASlotWhileAndAfterItMoves() {
        long id = newId();
        String slot = NODES.get(0).cli("CLUSTER", "KEYSLOT", "guard:moving::" + id);
        Server source = owner("guard:moving::" + id);
        Server target = NODES.get((NODES.indexOf(source) + 1) % 3);
        source.cli("FLUSHALL");
        target.cli("CLUSTER", "SETSLOT", slot, "IMPORTING", source.cli("CLUSTER", "MYID"));
        source.cli("CLUSTER", "SETSLOT", slot, "MIGRATING", target.cli("CLUSTER", "MYID"));
        app.template().put("moving", id, "asked");
        assertThat(app.get("moving", id, noLoad())).isEqualTo("asked");

        Stream.concat(Stream.of(target), NODES.stream())
                .forEach(node -> node.cli("CLUSTER", "SETSLOT", slot, "NODE", target.cli("CLUSTER", "MYID")));
        assertThat(app.get("moving", id, noLoad())).isEqualTo("asked");
        app.template().evict("moving", id);
        assertThat(app.get("moving", id, () -> "moved")).isEqualTo("moved");
    }

    @Test
    void theLocalTierHearsEveryNode() {
        for (long id : newIds(6)) {
            LocalTierTest.keepLocally(app, id, "old");
            owner("guard:near::" + id).cli("GUARD.DEL", "guard:near::" + id);
            until(() -> app.get("near", id, () -> "new").equals("new"));
        }
    }

    @Test
    @Order(Integer.MAX_VALUE)
    void oneDeadNodeLeavesTheKeysOfTheOthersGuarded() {
        List<Long> ids = newIds(30);
        Map<Long, Server> owners = ids.stream().collect(Collectors.toMap(id -> id, id -> owner(Catalog.key(id))));
        ids.forEach(id -> app.catalog.find(id, () -> "cached"));
        NODES.get(0).kill();
        for (long id : ids) {
            assertThat(app.catalog.find(id, () -> "loaded"))
                    .isEqualTo(owners.get(id) == NODES.get(0) ? "loaded" : "cached");
        }
    }

    private static Server owner(String key) {
        return NODES.stream()
                .filter(node -> !node.cli("EXISTS", key).startsWith("MOVED"))
                .findFirst()
                .orElseThrow();
    }

    private static Server node() {
        return Server.withGuard(
                "cluster-enabled yes",
                "cluster-port " + Server.freePort(),
                "cluster-require-full-coverage no",
                "user app on >secret ~* &* +@all");
    }
}
