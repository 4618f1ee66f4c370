package bench;

import dev.redisguard.spring.GuardTemplate;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import org.redisson.Redisson;
import org.redisson.config.Config;
import org.redisson.spring.cache.CacheConfig;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.cache.CacheManager;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.RedisTemplate;
import org.springframework.data.redis.serializer.RedisSerializer;

/** A profile for each contender. Guard's cache manager comes from its starter, and application.yml. */
@Configuration(proxyBeanMethods = false)
class Contenders {
    private static final Duration STEADY = Duration.ofMinutes(10);
    private static final Duration BRIEF = Duration.ofSeconds(2);

    @Bean
    @Profile("spring-stock")
    CacheManager stock(RedisConnectionFactory connections) {
        return manager(RedisCacheWriter.nonLockingRedisCacheWriter(connections));
    }

    @Bean
    @Profile("spring-locking")
    CacheManager locking(RedisConnectionFactory connections) {
        return manager(RedisCacheWriter.lockingRedisCacheWriter(connections));
    }

    @Bean
    @Profile("redisson")
    CacheManager redisson(@Value("${spring.data.redis.port}") int port) {
        Config config = new Config();
        config.useSingleServer().setAddress("redis://127.0.0.1:" + port);
        return new RedissonSpringCacheManager(
                Redisson.create(config),
                Map.of("steady", new CacheConfig(STEADY.toMillis(), 0), "brief", new CacheConfig(BRIEF.toMillis(), 0)));
    }

    @Bean
    @Profile("guard-starter")
    Batches guardBatches(GuardTemplate guard) {
        return keys -> guard.getAll("steady", keys, String.class, missing -> Map.of()).size();
    }

    @Bean
    @Profile("spring-stock")
    Batches stockBatches(RedisConnectionFactory connections) {
        var redis = new RedisTemplate<String, Object>();
        redis.setConnectionFactory(connections);
        redis.setKeySerializer(RedisSerializer.string());
        redis.afterPropertiesSet();
        return keys -> redis.opsForValue().multiGet(keys.stream().map("steady::"::concat).toList()).stream()
                .filter(Objects::nonNull)
                .count();
    }

    private static CacheManager manager(RedisCacheWriter writer) {
        var defaults = RedisCacheConfiguration.defaultCacheConfig();
        return RedisCacheManager.builder(writer)
                .withCacheConfiguration("steady", defaults.entryTtl(STEADY))
                .withCacheConfiguration("brief", defaults.entryTtl(BRIEF))
                .build();
    }
}
