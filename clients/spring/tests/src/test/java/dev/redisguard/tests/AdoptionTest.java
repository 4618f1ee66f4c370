package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.tests.Model.Card;
import io.micrometer.core.instrument.MeterRegistry;
import java.lang.invoke.MethodHandleProxies;
import java.lang.invoke.MethodHandles;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.concurrent.ConcurrentMapCacheManager;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.type.AnnotationMetadata;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheManager.RedisCacheManagerBuilder;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.util.ClassUtils;

/** An application that was set up for the stock Redis cache, and has only gained the dependency. */
@Tag("once")
@ExtendWith(OutputCaptureExtension.class)
class AdoptionTest {

    private static final ThreadLocal<String> TENANT = new ThreadLocal<>();
    private static final String NO_BOOT_CACHE = "spring.autoconfigure.exclude="
            + "org.springframework.boot.autoconfigure.jdbc.DataSourceAutoConfiguration,"
            + "org.springframework.boot.jdbc.autoconfigure.DataSourceAutoConfiguration,"
            + "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration,"
            + "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration";

    private static UnaryOperator<RedisCacheConfiguration> configuration;
    private static Consumer<RedisCacheManagerBuilder> customization;

    private final long id = newId();

    @Test
    void aConfigurationBeansTtlNullRuleSerializerAndPrefixApply(CapturedOutput log) {
        try (App app = configured(stock -> stock.entryTtl(Duration.ofHours(5))
                .disableCachingNullValues()
                .prefixCacheNameWith("shop:")
                .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string())))) {
            app.catalog.find(id, () -> "text");
            assertThat(REDIS.cli("GUARD.PEEK", "guard:shop:items::" + id)).startsWith("hit\ntext");
            assertThat(hoursLeft("guard:shop:items::" + id)).isEqualTo(5);
            assertThat(app.catalog.save(id, () -> null)).isNull();
            assertThat(app.catalog.find(id, () -> null)).isNull();
            assertThat(app.catalog.find(id, () -> "later")).isEqualTo("later");
            assertThatThrownBy(() -> app.cache("items").put(id, null)).isInstanceOf(IllegalArgumentException.class);
            assertThat(log.getOut())
                    .contains("items: keys guard:shop:items::<id>, TTL 18000s, codec serializer, nulls not cached");
        }
    }

    @Test
    void theStockPropertiesApplyWithOrWithoutSpringBootsCacheManager() {
        for (String manager : List.of("spring.cache.type=redis", NO_BOOT_CACHE)) {
            long key = newId();
            try (App app = App.on(
                    REDIS,
                    manager,
                    "spring.cache.redis.time-to-live=5h",
                    "spring.cache.redis.key-prefix=shop:",
                    "spring.cache.redis.cache-null-values=false")) {
                app.catalog.find(key, () -> null);
                assertThat(app.catalog.find(key, () -> "later")).isEqualTo("later");
                assertThat(hoursLeft("shop:guard:items::" + key)).isEqualTo(5);
            }
        }
    }

    @Test
    void aTtlForOneCacheBeatsOneForAllAndGuardsBeatsTheStockOne() {
        try (App app = customized(
                builder -> List.of("items", "others")
                        .forEach(cache -> builder.withCacheConfiguration(cache, ttl(Duration.ofHours(2)))),
                "spring.cache.redis.time-to-live=1h",
                "guard.defaults.ttl=3h",
                "guard.caches.others.ttl=4h")) {
            List.of("items", "others", "rest").forEach(cache -> app.get(cache, id, () -> "value"));
            assertThat(Stream.of("items", "others", "rest").map(cache -> hoursLeft("guard:" + cache + "::" + id)))
                    .containsExactly(2L, 4L, 3L);
        }
    }

    @Test
    void aComputedTtlIsADeadlineAndAMarkerDoesNotOutliveIt() {
        try (App app = configured(stock -> stock.entryTtl(
                (key, value) -> value == null ? Duration.ofSeconds(30) : Duration.parse((String) value)))) {
            for (long key : newIds(5)) {
                app.catalog.find(key, () -> "PT100H");
                assertThat(hoursLeft(Catalog.key(key))).isBetween(99L, 100L);
            }
            app.catalog.find(id, () -> null);
            assertThat(Long.parseLong(REDIS.cli("TTL", Catalog.key(id)))).isBetween(1L, 34L);
        }
    }

    @Test
    void aPrefixThatDependsOnTheTenantKeepsTenantsApart() {
        try (App app = configured(
                stock -> stock.computePrefixWith(name -> TENANT.get().concat(":" + name + ":")),
                "guard.defaults.local-max-size=10")) {
            for (String tenant : List.of("a", "b")) {
                TENANT.set(tenant);
                assertThat(app.catalog.findLater(id, () -> spawn(() -> tenant)).join())
                        .isEqualTo(tenant);
                assertThat(app.catalog.find(id, noLoad())).isEqualTo(tenant);
            }
            app.catalog.evictAll();
            assertThat(app.catalog.find(id, () -> "new")).isEqualTo("new");
            TENANT.set("a");
            assertThat(app.catalog.find(id, noLoad())).isEqualTo("a");
        } finally {
            TENANT.remove();
        }
    }

    @Test
    void aManagerThatPicksTheCacheByTenantKeepsTenantsApart() {
        try (App app = App.on(
                REDIS,
                List.of(TenantManager.class),
                "guard.defaults.enabled=true",
                "guard.caches.items.ttl=5h",
                "guard.caches.unannotated.ttl=1h")) {
            for (String tenant : List.of("a", "b")) {
                TENANT.set(tenant);
                assertThat(app.catalog.find(id, () -> tenant)).isEqualTo(tenant);
                assertThat(app.get("items", id, noLoad())).isEqualTo(tenant);
                assertThat(hoursLeft("guard:items:" + tenant + "::" + id)).isEqualTo(5);
            }
        } finally {
            TENANT.remove();
        }
    }

    @Test
    void aKeyConverterApplies() {
        try (App app = configured(stock -> {
            stock.configureKeyConverters(converters -> converters.addConverter(Card.class, String.class, Card::last4));
            return stock;
        })) {
            app.cache("items").put(new Card("" + id), "value");
            assertThat(app.catalog.find(id, noLoad())).isEqualTo("value");
        }
    }

    @Test
    void theManagerKeepsItsClassAndOneCacheCanStayOnIt() {
        try (App app = customized(
                RedisCacheManagerBuilder::transactionAware,
                "guard.caches.others.enabled=false",
                "spring.cache.redis.enable-statistics=true")) {
            assertThat(app.bean(RedisCacheManager.class).getCacheNames()).contains("items", "others");
            app.catalog.findInTwo(id, () -> "value");
            assertThat(REDIS.explain(Catalog.key(id), "state")).isEqualTo("fresh");
            until(() -> REDIS.cli("EXISTS", "others::" + id).equals("1"));
            assertThat(app.bean(MeterRegistry.class)
                            .get("cache.gets")
                            .tags("cache", "items", "result", "miss")
                            .functionCounter()
                            .count())
                    .isOne();
        }
    }

    @Test
    void anApplicationsOwnManagerIsLeftAloneAndTheLogSaysHowToMove(CapturedOutput log) {
        try (Server plain = Server.withoutGuard();
                App app = App.on(plain, List.of(OwnManager.class))) {
            assertThat(app.cache("items")).isInstanceOf(RedisCache.class);
            assertThat(app.bean(CacheInterceptor.class)).isExactlyInstanceOf(CacheInterceptor.class);
            assertThat(log.getOut()).contains("Guard is off", "ownManager", "guard.caches.NAME.enabled=true");
        }
    }

    @ParameterizedTest
    @ValueSource(classes = {OwnManager.class, ConcurrentMapCacheManager.class, NoBean.class})
    void oneCacheOfAnApplicationsOwnManagerCanMove(Class<?> manager, CapturedOutput log) {
        try (App app = App.on(REDIS, List.of(manager), "guard.caches.items.enabled=true")) {
            app.catalog.findInTwo(id, () -> "value");
            assertThat(hoursLeft(Catalog.key(id))).isEqualTo(manager == OwnManager.class ? 5 : 0);
            assertThat(REDIS.explain(Catalog.key(id), "state")).isEqualTo("fresh");
            assertThat(REDIS.explain("guard:others::" + id, "state")).isEqualTo("missing");
            assertThat(log.getOut()).containsPattern("Guard leaves the caches .*others");
        }
    }

    @Test
    void aCaffeineCacheKeepsItsTtlWhenItMoves() {
        try (App app = App.on(
                REDIS,
                "spring.cache.type=caffeine",
                "spring.cache.caffeine.spec=expireAfterWrite=5h",
                "guard.caches.items.enabled=true")) {
            app.catalog.find(id, () -> "value");
            assertThat(hoursLeft(Catalog.key(id))).isEqualTo(5);
        }
    }

    @Test
    void aSettingThatCannotApplyStopsStartUpAndSaysWhy() {
        assertThatThrownBy(() ->
                        configured(stock -> stock.entryTtl(Duration.ofHours(1)).enableTimeToIdle()))
                .hasStackTraceContaining("cannot apply time-to-idle");
        assertThatThrownBy(() -> configured(stock -> stock.serializeKeysWith(javaKeys())))
                .hasStackTraceContaining("key serializer");
        assertThatThrownBy(() -> App.on(REDIS, "guard.defaults.ahead=1h", "guard.caches.items.ttl=1m"))
                .hasStackTraceContaining("ahead must be shorter");
        assertThatThrownBy(() -> App.on(REDIS, "guard.caches.items.codec=nothing"))
                .hasStackTraceContaining("must be graph, json, serializer");
    }

    @Test
    void aSettingForACacheThatCannotExistStopsStartUp() {
        assertThatThrownBy(() -> App.on(REDIS, "guard.caches.impateint.ttl=1h"))
                .hasStackTraceContaining("'impatient' is one");
        assertThatThrownBy(() -> App.on(REDIS, "guard.caches[items*].ttl=1h")).hasStackTraceContaining("nor a pattern");
        assertThatThrownBy(() -> customized(
                        RedisCacheManagerBuilder::disableCreateOnMissingCache, "guard.caches.unknown.ttl=1h"))
                .hasStackTraceContaining("guard.caches.unknown.* names no cache");
    }

    @SuppressWarnings({"unchecked", "rawtypes"})
    private static SerializationPair<String> javaKeys() {
        return SerializationPair.fromSerializer((RedisSerializer) RedisSerializer.java());
    }

    private static RedisCacheConfiguration ttl(Duration ttl) {
        return RedisCacheConfiguration.defaultCacheConfig().entryTtl(ttl);
    }

    /** To the nearest hour, less the jitter. */
    private static long hoursLeft(String key) {
        return (Long.parseLong(REDIS.cli("TTL", key)) + 120) / 3600;
    }

    private static App configured(UnaryOperator<RedisCacheConfiguration> change, String... properties) {
        configuration = change;
        return App.on(REDIS, List.of(Configured.class), properties);
    }

    private static App customized(Consumer<RedisCacheManagerBuilder> change, String... properties) {
        customization = change;
        return App.on(REDIS, List.of(Customized.class), properties);
    }

    @Configuration(proxyBeanMethods = false)
    static class Configured {

        @Bean
        RedisCacheConfiguration configuration() {
            return configuration.apply(RedisCacheConfiguration.defaultCacheConfig());
        }
    }

    @Configuration(proxyBeanMethods = false)
    @Import(Customizer.class)
    static class Customized {}

    /** A RedisCacheManagerBuilderCustomizer, which each version of Spring Boot has in another package. */
    static class Customizer implements ImportBeanDefinitionRegistrar {

        @Override
        @SuppressWarnings("unchecked")
        public void registerBeanDefinitions(AnnotationMetadata importer, BeanDefinitionRegistry registry) {
            Class<Object> type = (Class<Object>) Stream.of("autoconfigure.cache", "cache.autoconfigure")
                    .map(where -> "org.springframework.boot." + where + ".RedisCacheManagerBuilderCustomizer")
                    .filter(name -> ClassUtils.isPresent(name, null))
                    .map(name -> ClassUtils.resolveClassName(name, null))
                    .findAny()
                    .orElseThrow();
            Object customizer = Support.unchecked(() -> MethodHandleProxies.asInterfaceInstance(
                    type,
                    MethodHandles.lookup()
                            .unreflect(Consumer.class.getMethod("accept", Object.class))
                            .bindTo(customization)));
            registry.registerBeanDefinition("customizer", new RootBeanDefinition(type, () -> customizer));
        }
    }

    @Configuration(proxyBeanMethods = false)
    static class OwnManager {

        @Bean
        RedisCacheManager ownManager(RedisConnectionFactory factory) {
            return RedisCacheManager.builder(factory)
                    .cacheDefaults(ttl(Duration.ofHours(5)))
                    .build();
        }
    }

    static class TenantManager extends RedisCacheManager {

        TenantManager(RedisConnectionFactory factory) {
            super(RedisCacheWriter.nonLockingRedisCacheWriter(factory), RedisCacheConfiguration.defaultCacheConfig());
        }

        @Override
        public Cache getCache(String name) {
            return super.getCache((name + ":").concat(TENANT.get()));
        }
    }

    @Configuration(proxyBeanMethods = false)
    static class NoBean implements CachingConfigurer {

        @Override
        public CacheManager cacheManager() {
            return new ConcurrentMapCacheManager();
        }
    }
}
