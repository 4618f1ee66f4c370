package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatNoException;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardCodec;
import dev.redisguard.spring.GuardSettings;
import java.io.IOException;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.Environment;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.support.PathMatchingResourcePatternResolver;

class ConfigurationTest {

    @Test
    void aServerWithoutTheModuleStopsStartUpAndSaysWhatToDo() {
        try (Server plain = Server.withoutGuard()) {
            assertThatThrownBy(() -> App.on(plain))
                    .rootCause()
                    .hasMessageContainingAll("has not loaded the Guard module", "loadmodule", "guard.enabled=false");
        }
    }

    @Test
    void anApplicationKeepsItsStockPrefixAndTtlAndMaySupplyACodec() {
        try (App app = App.on(
                REDIS,
                List.of(PlainText.class),
                "spring.cache.redis.key-prefix=shop:",
                "spring.cache.redis.time-to-live=5h")) {
            app.catalog.find(1, () -> "text");
            assertThat(REDIS.cli("GUARD.PEEK", "shop:guard:items::1")).isEqualTo("hit\ntext");
            assertThat(Long.parseLong(REDIS.cli("TTL", "shop:guard:items::1"))).isBetween(4 * 3600L, 6 * 3600L);
        }
    }

    @Test
    @Tag("once")
    void aCachesNameSurvivesHoweverItIsWritten(@TempDir Path directory) throws IOException {
        Path yaml = Files.writeString(directory.resolve("application.yml"), """
                guard:
                  caches:
                    "user:info": { ttl: 1h }
                    "[user:list]": { ttl: 2h }
                    userinfo: { ttl: 3h }
                    user.roles: { ttl: 4h }
                    用户: { ttl: "${hours:5}h" }
                    unset:
                """);
        Path properties =
                Files.writeString(directory.resolve("more.properties"), "guard.caches.\"quoted\\:name\".ttl=6h");
        try (App app = App.on(
                REDIS,
                List.of(WithVariables.class),
                "spring.config.import=file:" + yaml + ",file:" + properties,
                "guard.defaults.jitter=0")) {
            assertThat(Stream.of(
                                    "user:info",
                                    "user:list",
                                    "userinfo",
                                    "user.roles",
                                    "用户",
                                    "quoted:name",
                                    "from:Environment")
                            .map(cache -> {
                                long id = newId();
                                app.get(cache, id, () -> "value");
                                String key = REDIS.cli("--no-raw", "KEYS", "guard:*::" + id)
                                        .substring("1) ".length());
                                return Math.round(Long.parseLong(REDIS.cli("--quoted-input", "TTL", key)) / 3600.0);
                            }))
                    .containsExactly(1L, 2L, 3L, 4L, 5L, 6L, 7L);
        }
    }

    @Test
    void aSettingThatNoLongerMeansAnythingIsStillAccepted() {
        StandardEnvironment environment = new StandardEnvironment();
        environment
                .getPropertySources()
                .addFirst(new MapPropertySource("test", Map.of("guard.maxWaitingConnections", 8)));
        assertThatNoException().isThrownBy(() -> new GuardSettings(environment));
    }

    @ParameterizedTest
    @CsvSource({
        "caches.users.ttl, 0, ttl must be from 1ms",
        "caches.users.jitter, 10, jitter must be a duration",
        "caches.users.tll, 1h, guard.caches[users].tll",
        "caches.user, info.ttl=1h, a colon in the name",
        "timout, 1s, guard.timout",
        "defaults.ahead, 100%, 0% to 99%",
        "defaults.max-wait, 2h, max-wait must be from 0ms to 1h",
        "outage-max-loads, -1, outage-max-loads must be 0 or more"
    })
    void aBadSettingIsNamedWithWhatIsValid(String name, String value, String message) {
        StandardEnvironment environment = new StandardEnvironment();
        environment.getPropertySources().addFirst(new MapPropertySource("test", Map.of("guard." + name, value)));
        assertThatThrownBy(() -> new GuardSettings(environment)).hasStackTraceContaining(message);
    }

    @Test
    void theJarDescribesItsSettingsToIdes() throws IOException {
        StringBuilder metadata = new StringBuilder();
        for (var file : new PathMatchingResourcePatternResolver()
                .getResources("classpath*:META-INF/spring-configuration-metadata.json")) {
            metadata.append(file.getContentAsString(StandardCharsets.UTF_8));
        }
        assertThat(Stream.of("guard.caches", "guard.defaults.null-ttl", "How long a null result is remembered."))
                .allMatch(text -> metadata.indexOf(text) >= 0);
    }

    @Import(Variables.class)
    static class WithVariables {}

    /** Adds an environment variable before the starter reads its settings. */
    static class Variables implements ImportBeanDefinitionRegistrar {

        Variables(Environment environment) {
            ((ConfigurableEnvironment) environment)
                    .getPropertySources()
                    .addFirst(new SystemEnvironmentPropertySource(
                            "test-systemEnvironment", Map.of("GUARD_CACHES_FROMENVIRONMENT_TTL", "7h")));
        }
    }

    static class PlainText implements GuardCodec {

        @Override
        public byte[] encode(Object value, Type type) {
            return value.toString().getBytes(StandardCharsets.UTF_8);
        }

        @Override
        public Object decode(byte[] bytes, Type type) {
            return new String(bytes, StandardCharsets.UTF_8);
        }
    }
}
