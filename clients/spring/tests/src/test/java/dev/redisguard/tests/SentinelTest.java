package dev.redisguard.tests;

import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.junit.jupiter.api.Test;

class SentinelTest {

    private static final String USER = "user app on >secret ~* &* +@all";

    /** Redisson would otherwise insist on a second Sentinel. */
    private static final String REDISSON = "spring.redis.redisson.config={sentinelServersConfig: {"
            + "checkSentinelsList: false, masterName: main, database: 3, username: app, password: secret,"
            + " sentinelUsername: default, sentinelPassword: any, sentinelAddresses: ['redis://%s']}}";

    @Test
    void theCacheFollowsAFailover() {
        try (Server primary = Server.withGuard(USER, "repl-diskless-sync-delay 0");
                Server replica = replicaOf(primary);
                Server sentinel = Server.sentinel(
                        "sentinel monitor main 127.0.0.1 " + primary.port + " 1",
                        "sentinel down-after-milliseconds main 3000",
                        "sentinel failover-timeout main 5000");
                App app = new App(
                        List.of(),
                        "spring.data.redis.sentinel.master=main",
                        "spring.data.redis.sentinel.nodes=" + sentinel.address(),
                        "spring.data.redis.username=app",
                        "spring.data.redis.password=secret",
                        "spring.data.redis.database=3",
                        REDISSON.formatted(sentinel.address()))) {
            app.catalog.find(1, () -> "before");
            assertThat(primary.cli("CLIENT", "LIST")).contains("user=app");
            until(() -> replica.cli("-n", "3", "GUARD.PEEK", Catalog.key(1)).contains("before"));
            until(() -> "ok".equals(sentinel.field("master-link-status", "SENTINEL", "REPLICAS", "main")));

            primary.kill();
            until(() -> app.catalog.find(1, () -> "outage").equals("before"));
            app.catalog.save(1, () -> "after");
            assertThat(replica.cli("-n", "3", "GUARD.PEEK", Catalog.key(1))).contains("after");
        }
    }

    private static Server replicaOf(Server primary) {
        Server replica = Server.withGuard(USER, "replicaof 127.0.0.1 " + primary.port);
        until(() -> replica.cli("INFO", "replication").contains("master_link_status:up"));
        return replica;
    }
}
