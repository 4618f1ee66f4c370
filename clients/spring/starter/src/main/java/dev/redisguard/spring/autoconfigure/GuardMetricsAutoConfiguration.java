package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.GuardCacheManager;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;

/** The meters, for an application that has Micrometer. */
@AutoConfiguration(after = GuardAutoConfiguration.class)
@ConditionalOnBean(GuardCacheManager.class)
@ConditionalOnClass(name = "io.micrometer.core.instrument.MeterRegistry")
public class GuardMetricsAutoConfiguration {

    @Bean
    GuardMetrics guardMetrics(
            GuardCacheManager caches, @Value("${spring.cache.redis.enable-statistics:false}") boolean stockMeters) {
        return new GuardMetrics(caches, stockMeters);
    }
}
