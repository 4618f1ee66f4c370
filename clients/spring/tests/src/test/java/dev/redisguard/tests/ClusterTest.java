package dev.redisguard.tests;

import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** What the conformance suite cannot see: puts, and a user with no more rights than the manual names. */
class ClusterTest {

    private static final String USER =
            "user app on >secret ~guard:* -@all +guard.get +guard.mget +guard.peek +guard.listen"
                    + " +guard.setj +guard.setnull +guard.renew +guard.release +guard.fail +guard.del +guard.softdel"
                    + " +guard.discard +guard.purge +guard.explain +ping +cluster|slots +cluster|nodes +asking";

    @Test
    void aClearReachesWhatWasPutOnANewPrimaryThatIsImportingItsFirstSlot() {
        try (Server source = node();
                Server target = node()) {
            source.cli("CLUSTER", "ADDSLOTSRANGE", "0", "16383");
            target.cli(
                    "CLUSTER",
                    "MEET",
                    "127.0.0.1",
                    Integer.toString(source.port),
                    source.field("cluster-port", "CONFIG", "GET", "cluster-port"));
            until(() -> Stream.of(source, target)
                    .allMatch(node -> node.cli("CLUSTER", "INFO").contains("cluster_state:ok")
                            && node.cli("CLUSTER", "NODES")
                                            .lines()
                                            .filter(line -> line.contains("master"))
                                            .count()
                                    == 2));
            try (App app = new App(
                    List.of(),
                    "spring.data.redis.cluster.nodes=" + source.address(),
                    "spring.data.redis.username=app",
                    "spring.data.redis.password=secret")) {
                long id = newId();
                String slot = source.cli("CLUSTER", "KEYSLOT", Catalog.key(id));
                target.cli("CLUSTER", "SETSLOT", slot, "IMPORTING", source.cli("CLUSTER", "MYID"));
                source.cli("CLUSTER", "SETSLOT", slot, "MIGRATING", target.cli("CLUSTER", "MYID"));
                app.template().put("items", id, "old");
                assertThat(target.cli("DBSIZE")).isEqualTo("1");
                assertThat(app.catalog.find(id, noLoad())).isEqualTo("old");
                app.catalog.evictAll();
                assertThat(app.catalog.find(id, () -> "new")).isEqualTo("new");
            }
        }
    }

    private static Server node() {
        return Server.withGuard("cluster-enabled yes", "cluster-port " + Ports.reserve(), USER);
    }
}
