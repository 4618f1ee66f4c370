package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.List;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration.WithAuthentication;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.util.StringUtils;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.RedisProtocol;

final class JedisDriver implements Driver {

    private static final int DEFAULT_POOL_SIZE = 8;

    private final JedisConnectionFactory factory;
    private final Duration timeout;
    private final JedisClientConfig config;
    private final int poolSize;

    JedisDriver(JedisConnectionFactory factory, Duration timeout) {
        this.factory = factory;
        this.timeout = timeout;
        config = clientConfig();
        poolSize = factory.getClientConfiguration()
                .getPoolConfig()
                .map(pool -> pool.getMaxTotal() > 0 ? pool.getMaxTotal() : Integer.MAX_VALUE)
                .orElse(DEFAULT_POOL_SIZE);
    }

    @Override
    public boolean isCluster() {
        return cluster() != null;
    }

    @Override
    public List<Address> addresses() {
        return isCluster()
                ? Driver.addressesOf(cluster())
                : List.of(new Address(factory.getHostName(), factory.getPort()));
    }

    @Override
    public RedisSentinelConfiguration sentinel() {
        return factory.getSentinelConfiguration();
    }

    private RedisClusterConfiguration cluster() {
        return factory.getClusterConfiguration();
    }

    @Override
    public Link shared(Address address) {
        return new LinkPool(poolSize, () -> dedicated(address));
    }

    @Override
    public JedisLink dedicated(Address address) {
        return new JedisLink(address, config);
    }

    @Override
    public Feed track(Address address, String prefix, Feed.Listener listener) {
        return new MessageFeed(dedicated(address), prefix, listener, timeout);
    }

    private JedisClientConfig clientConfig() {
        JedisClientConfiguration settings = factory.getClientConfiguration();
        WithAuthentication login =
                cluster() != null ? cluster() : sentinel() != null ? sentinel() : factory.getStandaloneConfiguration();
        DefaultJedisClientConfig.Builder builder =
                DefaultJedisClientConfig.builder().database(factory.getDatabase());
        if (StringUtils.hasText(login.getUsername())) {
            builder.user(login.getUsername());
        }
        login.getPassword().map(String::new).ifPresent(builder::password);
        settings.getClientName().ifPresent(builder::clientName);
        builder.ssl(settings.isUseSsl());
        settings.getSslSocketFactory().ifPresent(builder::sslSocketFactory);
        settings.getSslParameters().ifPresent(builder::sslParameters);
        settings.getHostnameVerifier().ifPresent(builder::hostnameVerifier);
        settings.getCustomizer().ifPresent(customizer -> customizer.customize(builder));
        return builder.protocol(RedisProtocol.RESP2)
                .timeoutMillis(Math.toIntExact(timeout.toMillis()))
                .build();
    }
}
