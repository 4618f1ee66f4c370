package dev.redisguard.spring.redis;

import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.DefaultEventLoopGroupProvider;
import io.lettuce.core.resource.EventLoopGroupProvider;
import io.lettuce.core.resource.NettyCustomizer;
import io.netty.bootstrap.Bootstrap;
import io.netty.channel.Channel;
import io.netty.handler.flush.FlushConsolidationHandler;
import io.netty.util.AttributeKey;
import io.netty.util.concurrent.DefaultEventExecutor;
import io.netty.util.concurrent.DefaultThreadFactory;
import io.netty.util.concurrent.EventExecutor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisSocketConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.RedisCredentialsProviderFactory;

final class LettuceDriver implements Driver {

    /** Lettuce does not say which channel is whose, but sets each one up on the thread that asks to connect. */
    private static final ThreadLocal<Silence> CONNECTING = new ThreadLocal<>();

    private static final AttributeKey<Silence> SILENCE = AttributeKey.valueOf(Silence.class.getName());

    private final LettuceConnectionFactory factory;
    private final Executor connector;

    /** A command from a callback on one of the application's event loops must not wait for that same loop. */
    private final EventLoopGroupProvider eventLoops = new DefaultEventLoopGroupProvider(2);

    /** Lettuce needs it to finish closing, when the application's own may already have stopped. */
    private final EventExecutor tasks = new DefaultEventExecutor(new DefaultThreadFactory("guard-lettuce", true));

    private final RedisClient client;

    /** The factory's settings for its servers. It shows those of a static master/replica set-up in no other way. */
    private final RedisConfiguration servers;

    LettuceDriver(LettuceConnectionFactory factory, Executor connector) {
        this.factory = factory;
        this.connector = connector;
        Object configured = new DirectFieldAccessor(factory).getPropertyValue("configuration");
        servers = configured != null ? (RedisConfiguration) configured : factory.getStandaloneConfiguration();
        AbstractRedisClient own = factory.getRequiredNativeClient();
        client = RedisClient.create(sharing(own.getResources()));
        client.setOptions(own.getOptions());
    }

    @Override
    public boolean isCluster() {
        return servers instanceof RedisClusterConfiguration;
    }

    @Override
    public List<Address> addresses() {
        if (servers instanceof RedisClusterConfiguration cluster) {
            return Driver.addressesOf(cluster.getClusterNodes());
        }
        if (servers instanceof RedisStaticMasterReplicaConfiguration fixed) {
            return fixed.getNodes().stream()
                    .map(node -> new Address(node.getHostName(), node.getPort()))
                    .toList();
        }
        return List.of(
                servers instanceof RedisSocketConfiguration socket
                        ? new Address(socket.getSocket(), 0)
                        : new Address(factory.getHostName(), factory.getPort()));
    }

    @Override
    public RedisSentinelConfiguration sentinel() {
        return factory.getSentinelConfiguration();
    }

    @Override
    public int poolSize() {
        return 0;
    }

    @Override
    public Link.Duplex open(Address address, boolean isSentinel) {
        Silence silence = new Silence(List.of());
        return new LettuceLink(
                CompletableFuture.supplyAsync(() -> connect(uri(address, isSentinel), silence), connector), silence);
    }

    @Override
    public void close() {
        // This ends our event loops too. The quiet time lets a connection that is still opening or closing finish.
        client.shutdownAsync(100, 2000, TimeUnit.MILLISECONDS)
                .whenComplete((done, failure) -> tasks.shutdownGracefully(100, 2000, TimeUnit.MILLISECONDS));
    }

    private StatefulRedisConnection<byte[], byte[]> connect(RedisURI uri, Silence silence) {
        CONNECTING.set(silence);
        try {
            return client.connect(ByteArrayCodec.INSTANCE, uri);
        } finally {
            CONNECTING.remove();
        }
    }

    /** The application's resources, but for its event loops and executor. Nothing in them is ours to shut down. */
    private ClientResources sharing(ClientResources own) {
        Map<String, Object> ours = Map.of(
                "eventLoopGroupProvider",
                eventLoops,
                "eventExecutorGroup",
                tasks,
                "nettyCustomizer",
                new Channels(own.nettyCustomizer()));
        ProxyFactory resources = new ProxyFactory(ClientResources.class, (MethodInterceptor)
                call -> ours.containsKey(call.getMethod().getName())
                        ? ours.get(call.getMethod().getName())
                        : call.proceed());
        resources.setTarget(own);
        return (ClientResources) resources.getProxy();
    }

    private RedisURI uri(Address address, boolean isSentinel) {
        LettuceClientConfiguration settings = factory.getClientConfiguration();
        RedisCredentialsProviderFactory credentials =
                settings.getRedisCredentialsProviderFactory().orElse(new RedisCredentialsProviderFactory() {});
        RedisURI.Builder uri = servers instanceof RedisSocketConfiguration
                ? RedisURI.Builder.socket(address.host())
                : RedisURI.Builder.redis(address.host(), address.port())
                        .withSsl(settings.isUseSsl())
                        .withVerifyPeer(settings.getVerifyMode())
                        .withStartTls(settings.isStartTls());
        uri.withDatabase(isSentinel ? 0 : factory.getDatabase())
                .withTimeout(settings.getCommandTimeout())
                .withAuthentication(
                        isSentinel
                                ? credentials.createSentinelCredentialsProvider(sentinel())
                                : credentials.createCredentialsProvider(servers));
        settings.getClientName().ifPresent(uri::withClientName);
        return uri.build();
    }

    /** Watches each channel for silence, and lets the commands of callers that arrive together share a system call. */
    private record Channels(NettyCustomizer own) implements NettyCustomizer {

        @Override
        public void afterBootstrapInitialized(Bootstrap bootstrap) {
            own.afterBootstrapInitialized(bootstrap);
            bootstrap.attr(SILENCE, CONNECTING.get());
        }

        @Override
        public void afterChannelInitialized(Channel channel) {
            own.afterChannelInitialized(channel);
            channel.attr(SILENCE).get().watch(channel);
            channel.pipeline()
                    .addFirst(new FlushConsolidationHandler(
                            FlushConsolidationHandler.DEFAULT_EXPLICIT_FLUSH_AFTER_FLUSHES, true));
        }
    }
}
