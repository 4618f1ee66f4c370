package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.GuardCacheManager;
import java.util.Map;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** The health indicator, once for each package in which Spring Boot has kept its classes. */
@AutoConfiguration(after = GuardAutoConfiguration.class)
@ConditionalOnBean(GuardCacheManager.class)
@ConditionalOnProperty(name = "management.health.guard.enabled", matchIfMissing = true)
public class GuardHealthAutoConfiguration {

    private static Map<String, Object> details(GuardCacheManager caches, Map<String, String> problems) {
        return Map.of("problems", problems, "pendingInvalidations", caches.pendingInvalidations());
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
    static class Boot3 {

        @Bean
        org.springframework.boot.actuate.health.HealthIndicator guardHealthIndicator(GuardCacheManager caches) {
            return () -> {
                Map<String, String> problems = caches.problems();
                return org.springframework.boot.actuate.health.Health.status(problems.isEmpty() ? "UP" : "DOWN")
                        .withDetails(details(caches, problems))
                        .build();
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
    static class Boot4 {

        @Bean
        org.springframework.boot.health.contributor.HealthIndicator guardHealthIndicator(GuardCacheManager caches) {
            return () -> {
                Map<String, String> problems = caches.problems();
                return org.springframework.boot.health.contributor.Health.status(problems.isEmpty() ? "UP" : "DOWN")
                        .withDetails(details(caches, problems))
                        .build();
            };
        }
    }
}
