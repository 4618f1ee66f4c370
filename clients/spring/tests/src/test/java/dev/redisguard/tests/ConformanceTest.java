package dev.redisguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.springframework.util.ClassUtils;

/** Runs the conformance suite on the {@link Adapter}, with this run's driver. */
@Tag("conformance")
class ConformanceTest {

    /** The other scenarios run the same code under every driver, so Lettuce stands for all. */
    private static final List<String> ABOUT_CONNECTIONS = List.of(
            "reading::", "outages::", "local_tier::", "slots::", "planned_failover", "slow_replica", "idle_timeout");

    @Test
    @Timeout(value = 15, unit = TimeUnit.MINUTES)
    void theStarterBehavesAsEveryClient() {
        List<String> command = new ArrayList<>(List.of(Support.env("GUARD_CONFORMANCE"), "--jobs", "8"));
        if (!ClassUtils.isPresent("io.lettuce.core.RedisClient", null)) {
            command.addAll(ABOUT_CONNECTIONS);
            // The application's own connection factory does not start on such a cluster.
            command.addAll(List.of("--skip", "a_slot_that_had_no_owner"));
        }
        if (ClassUtils.isPresent("org.redisson.Redisson", null)) {
            // Redisson does not start without Redis.
            command.addAll(List.of("--skip", "a_client_starts_while_redis_is_down"));
        }
        String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
        command.addAll(List.of("--", java, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"));
        command.addAll(List.of("-cp", System.getProperty("java.class.path"), Adapter.class.getName()));
        assertThat(Support.run(command.toArray(String[]::new))).contains(" 0 failed");
    }
}
