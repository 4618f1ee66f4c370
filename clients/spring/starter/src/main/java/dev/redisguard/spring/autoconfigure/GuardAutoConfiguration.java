package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.Activation;
import dev.redisguard.spring.GateSource;
import dev.redisguard.spring.GuardCacheManager;
import dev.redisguard.spring.GuardPostProcessor;
import dev.redisguard.spring.GuardSettings;
import dev.redisguard.spring.GuardTemplate;
import dev.redisguard.spring.StockConfiguration;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cache.CacheManager;
import org.springframework.context.ApplicationListener;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.ConfigurationCondition;
import org.springframework.context.annotation.Role;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotatedTypeMetadata;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Takes over the caches once Spring Boot has set them up, so that all that configures them still applies. */
@AutoConfiguration(
        afterName = {
            "org.springframework.boot.autoconfigure.cache.CacheAutoConfiguration",
            "org.springframework.boot.cache.autoconfigure.CacheAutoConfiguration"
        })
@Conditional(GuardAutoConfiguration.IsOn.class)
public class GuardAutoConfiguration {

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static GuardPostProcessor guardPostProcessor(ConfigurableListableBeanFactory beans) {
        return new GuardPostProcessor(beans);
    }

    @Bean
    GuardCacheManager guardCacheManager(
            RedisConnectionFactory factory,
            ConfigurableEnvironment environment,
            ConfigurableListableBeanFactory beans) {
        return new GuardCacheManager(factory, new GuardSettings(environment), beans);
    }

    /** Spring Boot makes none without {@code @EnableCaching} or, since version 4, without its cache module. */
    @Bean
    @ConditionalOnMissingBean(CacheManager.class)
    RedisCacheManager cacheManager(
            RedisConnectionFactory factory, Environment environment, ConfigurableListableBeanFactory beans) {
        return RedisCacheManager.builder(factory)
                .cacheDefaults(StockConfiguration.defaults(beans))
                .initialCacheNames(Binder.get(environment)
                        .bind("spring.cache.cache-names", Bindable.setOf(String.class))
                        .orElse(Set.of()))
                .build();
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

    static final class IsOn implements ConfigurationCondition {

        @Override
        public ConfigurationPhase getConfigurationPhase() {
            return ConfigurationPhase.REGISTER_BEAN;
        }

        @Override
        public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
            return Activation.whyOff(context.getBeanFactory()) == null;
        }
    }
}
