package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.Executor;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Lettuce, Jedis or Redisson, with the application's connection settings. */
interface Driver {

    static Driver of(RedisConnectionFactory factory, Duration timeout, Executor connector) {
        if (factory instanceof LettuceConnectionFactory lettuce) {
            return new LettuceDriver(lettuce, connector);
        }
        if (factory instanceof JedisConnectionFactory jedis) {
            return new JedisDriver(jedis, timeout);
        }
        if (factory.getClass().getName().startsWith("org.redisson.")) {
            return new RedissonDriver(factory, timeout);
        }
        throw new GuardException("Guard needs the connection factory of Lettuce, Jedis or Redisson, not "
                + factory.getClass().getName() + ". In a test without Redis, set guard.enabled=false.");
    }

    boolean isCluster();

    /**
     * Where to start: nodes of the cluster, servers of which one is the primary, or else the primary alone. Not asked
     * when there is a {@link #sentinel}.
     */
    List<Address> addresses();

    /** Null without Sentinel, or if the driver follows it by itself. */
    default RedisSentinelConfiguration sentinel() {
        return null;
    }

    /** Opens a link to a server, or else with the login of a Sentinel. */
    Link.Duplex open(Address address, boolean isSentinel);

    /** How many links a node's callers take turns on, or 0 if any number can share one. */
    int poolSize();

    default void close() {}

    static List<Address> addressesOf(Collection<RedisNode> nodes) {
        return nodes.stream()
                .map(seed -> new Address(seed.getHost(), seed.getPort()))
                .toList();
    }
}
