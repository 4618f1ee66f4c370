package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.GateSource;
import dev.redisguard.spring.GuardCacheManager;
import dev.redisguard.spring.GuardCodec;
import dev.redisguard.spring.GuardPostProcessor;
import dev.redisguard.spring.GuardProperties;
import dev.redisguard.spring.GuardTemplate;
import dev.redisguard.spring.json.Jackson2Codec;
import dev.redisguard.spring.json.Jackson3Codec;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cache.CacheManager;
import org.springframework.context.ApplicationListener;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.ClassUtils;

/** Provides the cache manager, unless the application has its own or has chosen another cache type. */
@AutoConfiguration(
        beforeName = {
            "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration",
            "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration"
        })
@ConditionalOnMissingBean(CacheManager.class)
@ConditionalOnProperty(name = "guard.enabled", matchIfMissing = true)
@ConditionalOnProperty(name = "spring.cache.type", havingValue = "redis", matchIfMissing = true)
@EnableConfigurationProperties(GuardProperties.class)
public class GuardAutoConfiguration {

    private static final String JACKSON_3 = "tools.jackson.databind.json.JsonMapper";

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static GuardPostProcessor guardPostProcessor(BeanFactory beans) {
        return new GuardPostProcessor(beans);
    }

    @Bean
    @ConditionalOnMissingBean
    GuardCodec guardCodec() {
        return ClassUtils.isPresent(JACKSON_3, getClass().getClassLoader()) ? new Jackson3Codec() : new Jackson2Codec();
    }

    /** An application that moves over from the stock Redis cache keeps its key prefix and its TTL. */
    @Bean
    GuardCacheManager cacheManager(
            RedisConnectionFactory factory, GuardProperties properties, GuardCodec codec, Environment environment) {
        Binder binder = Binder.get(environment);
        String prefix =
                binder.bind("spring.cache.redis.key-prefix", String.class).orElse("");
        Duration ttl =
                binder.bind("spring.cache.redis.time-to-live", Duration.class).orElse(Duration.ZERO);
        return new GuardCacheManager(factory, properties, codec, prefix, ttl.toMillis() > 0 ? ttl : null);
    }

    @Bean
    GuardTemplate guardTemplate(GuardCacheManager caches) {
        return new GuardTemplate(caches);
    }

    /** Gates are built once the application is ready, so after its migrations and seed data. */
    @Bean
    ApplicationListener<ApplicationReadyEvent> guardGates(GuardCacheManager caches, ObjectProvider<GateSource> gates) {
        AtomicBoolean started = new AtomicBoolean();
        return ready -> {
            if (!started.getAndSet(true)) {
                gates.forEach(caches::keepGate);
            }
        };
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "io.micrometer.core.instrument.MeterRegistry")
    static class Metrics {

        @Bean
        GuardMetrics guardMetrics(GuardCacheManager caches) {
            return new GuardMetrics(caches);
        }
    }
}
