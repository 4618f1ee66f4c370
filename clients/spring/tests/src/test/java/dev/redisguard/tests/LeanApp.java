package dev.redisguard.tests;

import com.fasterxml.jackson.databind.JsonNode;
import dev.redisguard.spring.autoconfigure.GuardAutoConfiguration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.springframework.boot.logging.LogLevel;
import org.springframework.boot.logging.LoggingSystem;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.FullyQualifiedAnnotationBeanNameGenerator;
import org.springframework.core.env.MapPropertySource;
import org.springframework.util.ClassUtils;

/** An application with only Redis and Guard, since the conformance suite starts hundreds. */
final class LeanApp {

    /** Redisson's, if it is there, and Spring Boot's, in the packages of each version. */
    private static final List<String> REDIS = List.of(
            "org.redisson.spring.starter.RedissonAutoConfigurationV4",
            "org.redisson.spring.starter.RedissonAutoConfigurationV2",
            "org.springframework.boot.autoconfigure.data.redis.RedisAutoConfiguration",
            "org.springframework.boot.data.redis.autoconfigure.DataRedisAutoConfiguration");

    /** The suite's names for our settings. */
    private static final Map<String, String> SETTINGS = Map.ofEntries(
            Map.entry("username", "spring.data.redis.username"),
            Map.entry("password", "spring.data.redis.password"),
            Map.entry("database", "spring.data.redis.database"),
            Map.entry("timeout_ms", "guard.timeout"),
            Map.entry("outage_loads", "guard.outage-max-loads"),
            Map.entry("wait_ms", "guard.defaults.max-wait"),
            Map.entry("load_timeout_ms", "guard.defaults.max-load-time"),
            Map.entry("ttl_ms", "guard.defaults.ttl"),
            Map.entry("stale_ms", "guard.defaults.stale"),
            Map.entry("hold_ms", "guard.defaults.hold"),
            Map.entry("lag_ms", "guard.defaults.lag"),
            Map.entry("local_tier_ms", "guard.defaults.local-max-age"));

    private LeanApp() {}

    static void quieten() {
        LoggingSystem.get(LeanApp.class.getClassLoader()).setLogLevel(null, LogLevel.ERROR);
    }

    static ConfigurableApplicationContext open(JsonNode request) {
        var context = new AnnotationConfigApplicationContext();
        context.setBeanNameGenerator(FullyQualifiedAnnotationBeanNameGenerator.INSTANCE);
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("suite", properties(request)));
        String redis = REDIS.stream()
                .filter(name -> ClassUtils.isPresent(name, null))
                .findFirst()
                .orElseThrow();
        context.register(ClassUtils.resolveClassName(redis, null), GuardAutoConfiguration.class);
        context.refresh();
        return context;
    }

    private static Map<String, Object> properties(JsonNode request) {
        Map<String, Object> properties = new HashMap<>();
        SETTINGS.forEach((theirs, ours) ->
                properties.compute(ours, (same, none) -> request.path(theirs).asText(null)));
        properties.put("spring.data.redis.timeout", request.get("timeout_ms").asText());
        properties.put("guard.defaults.local-max-size", request.has("local_tier_ms") ? 10_000 : 0);
        properties.put("guard.gate-check-interval", "200ms");
        List<String> nodes = Adapter.texts(request.get("nodes"));
        switch (request.get("topology").asText()) {
            case "cluster" -> properties.put("spring.data.redis.cluster.nodes", String.join(",", nodes));
            case "sentinel" -> {
                properties.put("spring.data.redis.sentinel.nodes", String.join(",", nodes));
                properties.put(
                        "spring.data.redis.sentinel.master",
                        request.get("service").asText());
            }
            default -> {
                properties.put("spring.data.redis.host", nodes.get(0).split(":")[0]);
                properties.put("spring.data.redis.port", nodes.get(0).split(":")[1]);
            }
        }
        return properties;
    }
}
