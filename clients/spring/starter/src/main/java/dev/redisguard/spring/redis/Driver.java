package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.concurrent.Executor;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Lettuce or Jedis, with the application's connection settings. */
interface Driver {

    static Driver of(RedisConnectionFactory factory, Duration timeout, Executor connector) {
        if (factory instanceof LettuceConnectionFactory lettuce) {
            return new LettuceDriver(lettuce, timeout, connector);
        }
        if (factory instanceof JedisConnectionFactory jedis) {
            return new JedisDriver(jedis, timeout);
        }
        throw new GuardException("Guard needs a LettuceConnectionFactory or a JedisConnectionFactory, not "
                + factory.getClass().getName());
    }

    Address standalone();

    /** Null without Sentinel. */
    RedisSentinelConfiguration sentinel();

    /** Null outside a cluster. */
    RedisClusterConfiguration cluster();

    /** A link for many threads at once, which therefore must never block. */
    Link shared(Address address);

    /** A link for one thread at a time. */
    Link dedicated(Address address);

    Feed track(Address address, String prefix, Feed.Listener listener);

    default void close() {}
}
