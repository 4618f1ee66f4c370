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

    JedisDriver(JedisConnectionFactory factory, Duration timeout) {
        this.factory = factory;
        this.timeout = timeout;
    }

    @Override
    public int poolSize() {
        return factory.getClientConfiguration()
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
                ? Driver.addressesOf(cluster().getClusterNodes())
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
    public Link.Duplex open(Address address, boolean isSentinel) {
        return new JedisLink(address, clientConfig(isSentinel));
    }

    private JedisClientConfig clientConfig(boolean isSentinel) {
        JedisClientConfiguration settings = factory.getClientConfiguration();
        WithAuthentication login =
                cluster() != null ? cluster() : sentinel() != null ? sentinel() : factory.getStandaloneConfiguration();
        DefaultJedisClientConfig.Builder builder =
                DefaultJedisClientConfig.builder().database(isSentinel ? 0 : factory.getDatabase());
        String user = isSentinel ? sentinel().getSentinelUsername() : login.getUsername();
        builder.user(StringUtils.hasText(user) ? user : null);
        (isSentinel ? sentinel().getSentinelPassword() : login.getPassword())
                .map(String::new)
                .ifPresent(builder::password);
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
