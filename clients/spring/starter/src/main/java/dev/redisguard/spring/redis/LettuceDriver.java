package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.ProtocolVersion;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.RedisCredentialsProviderFactory;

final class LettuceDriver implements Driver {

    private final LettuceConnectionFactory factory;
    private final Duration timeout;
    private final Executor connector;

    /** Null outside a cluster, whose own client cannot connect to a single node. */
    private final RedisClient nodeClient;

    LettuceDriver(LettuceConnectionFactory factory, Duration timeout, Executor connector) {
        this.factory = factory;
        this.timeout = timeout;
        this.connector = connector;
        AbstractRedisClient client = factory.getRequiredNativeClient();
        nodeClient = client instanceof RedisClusterClient ? RedisClient.create(client.getResources()) : null;
        if (nodeClient != null) {
            nodeClient.setOptions(client.getOptions());
        }
    }

    @Override
    public Address standalone() {
        return new Address(factory.getHostName(), factory.getPort());
    }

    @Override
    public RedisSentinelConfiguration sentinel() {
        return factory.getSentinelConfiguration();
    }

    @Override
    public RedisClusterConfiguration cluster() {
        return factory.getClusterConfiguration();
    }

    @Override
    public Link shared(Address address) {
        return dedicated(address);
    }

    @Override
    public LettuceLink dedicated(Address address) {
        return new LettuceLink(CompletableFuture.supplyAsync(() -> connect(address), connector));
    }

    @Override
    public Feed track(Address address, String prefix, Feed.Listener listener) {
        if (client().getOptions().getConfiguredProtocolVersion() == ProtocolVersion.RESP2) {
            throw new GuardException("The local tier needs RESP3, but Lettuce is set to RESP2");
        }
        return new LettuceFeed(dedicated(address), prefix, listener, timeout);
    }

    @Override
    public void close() {
        if (nodeClient != null) {
            nodeClient.shutdown();
        }
    }

    private RedisClient client() {
        return nodeClient != null ? nodeClient : (RedisClient) factory.getRequiredNativeClient();
    }

    private StatefulRedisConnection<byte[], byte[]> connect(Address address) {
        return sentinel() == null && cluster() == null
                ? client().connect(ByteArrayCodec.INSTANCE)
                : client().connect(ByteArrayCodec.INSTANCE, uri(address));
    }

    private RedisURI uri(Address address) {
        LettuceClientConfiguration settings = factory.getClientConfiguration();
        RedisCredentialsProviderFactory credentials =
                settings.getRedisCredentialsProviderFactory().orElse(new RedisCredentialsProviderFactory() {});
        RedisURI.Builder uri = RedisURI.Builder.redis(address.host(), address.port())
                .withDatabase(factory.getDatabase())
                .withSsl(settings.isUseSsl())
                .withVerifyPeer(settings.getVerifyMode())
                .withStartTls(settings.isStartTls())
                .withTimeout(settings.getCommandTimeout())
                .withAuthentication(credentials.createCredentialsProvider(cluster() != null ? cluster() : sentinel()));
        settings.getClientName().ifPresent(uri::withClientName);
        return uri.build();
    }
}
