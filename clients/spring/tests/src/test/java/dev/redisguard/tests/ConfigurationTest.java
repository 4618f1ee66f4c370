package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardCodec;
import dev.redisguard.spring.GuardProperties;
import java.io.IOException;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.MapConfigurationPropertySource;
import org.springframework.cache.CacheManager;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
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
    void anApplicationsOwnCacheManagerIsLeftAlone() {
        try (App app = App.on(REDIS, List.of(ConcurrentMapCacheManager.class))) {
            assertThat(app.bean(CacheManager.class)).isInstanceOf(ConcurrentMapCacheManager.class);
            assertThat(app.bean(CacheInterceptor.class)).isExactlyInstanceOf(CacheInterceptor.class);
        }
    }

    @ParameterizedTest
    @CsvSource({
        "caches.users.ttl, 0, ttl must be from 1ms",
        "caches.users.jitter, 10, jitter must be a duration",
        "defaults.ahead, 100%, 0% to 99%",
        "defaults.max-wait, 2h, max-wait must be from 0ms to 1h",
        "outage-max-loads, -1, outage-max-loads must be 0 or more"
    })
    void aBadSettingIsNamedWithWhatIsValid(String name, String value, String message) {
        Binder binder = new Binder(new MapConfigurationPropertySource(Map.of("guard." + name, value)));
        assertThatThrownBy(() -> binder.bind("guard", GuardProperties.class))
                .rootCause()
                .hasMessageContaining(message);
    }

    @Test
    void aCacheNameThatCouldMixWithAnothersKeysIsRefused() {
        assertThatThrownBy(() -> ONE.template().evict("users::admin", 1)).hasMessageContaining("users::admin");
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
