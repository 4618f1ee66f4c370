package dev.redisguard.spring.redis;

import io.netty.channel.EventLoopGroup;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioSocketChannel;
import io.netty.resolver.DefaultAddressResolverGroup;
import io.netty.util.concurrent.DefaultThreadFactory;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.redisson.Redisson;
import org.redisson.client.RedisClient;
import org.redisson.client.RedisClientConfig;
import org.redisson.client.RedisException;
import org.redisson.connection.MasterSlaveEntry;
import org.redisson.misc.RedisURI;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.MutablePropertyValues;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Redisson names the primaries, whatever its mode, and opens connections with its login and its TLS. */
final class RedissonDriver implements Driver {

    private static final int POOL_SIZE = 32;

    /** Redisson's own timeouts go by the clock, so they only clear away the attempts that we have given up. */
    private static final Duration CLEAN_UP_DELAY = Duration.ofSeconds(10);

    private final Redisson redisson;
    private final Duration timeout;
    private final Map<Address, RedisClient> clients = new ConcurrentHashMap<>();

    /** A command from a callback on one of the application's event loops must not wait for that same loop. */
    private final EventLoopGroup eventLoops = new NioEventLoopGroup(2, new DefaultThreadFactory("guard-netty", true));

    RedissonDriver(RedisConnectionFactory factory, Duration timeout) {
        this.timeout = timeout;
        redisson = (Redisson) new DirectFieldAccessor(factory).getPropertyValue("redisson");
    }

    @Override
    public boolean isCluster() {
        return redisson.getConfig().isClusterConfig();
    }

    @Override
    public List<Address> addresses() {
        return primaries().stream()
                .map(primary -> primary.getClient().getAddr())
                .map(address -> new Address(address.getAddress().getHostAddress(), address.getPort()))
                .toList();
    }

    @Override
    public int poolSize() {
        return POOL_SIZE;
    }

    @Override
    public Link.Duplex open(Address address, boolean isSentinel) {
        return new RedissonLink(clients.computeIfAbsent(address, this::client), new Silence(eventLoops), timeout);
    }

    @Override
    public void close() {
        clients.values().forEach(RedisClient::shutdownAsync);
        eventLoops.shutdownGracefully(0, 2, TimeUnit.SECONDS);
    }

    private Collection<MasterSlaveEntry> primaries() {
        try {
            Collection<MasterSlaveEntry> known =
                    redisson.getCommandExecutor().getConnectionManager().getEntrySet();
            if (!known.isEmpty()) {
                return known;
            }
        } catch (RedisException failure) {
            throw new RedisDownException("Redisson cannot connect", failure);
        }
        throw new RedisDownException("Redisson knows no primary", null);
    }

    private RedisClient client(Address address) {
        RedisClient any = primaries().iterator().next().getClient();
        // Making a client is the only way to copy its settings, and it opens nothing.
        RedisClientConfig config = RedisClient.create(any.getConfig()).getConfig();
        RedisURI uri = config.getAddress();
        if (config.getSslHostname() == null && !uri.isIP()) {
            config.setSslHostname(uri.getHost());
        }
        config.setAddress(null, new RedisURI(uri.isSsl() ? "rediss" : "redis", address.host(), address.port()));
        config.setGroup(eventLoops).setSocketChannelClass(NioSocketChannel.class);
        config.setResolverGroup(DefaultAddressResolverGroup.INSTANCE);
        config.setPingConnectionInterval(0);
        config.setConnectTimeout(Math.toIntExact(timeout.plus(CLEAN_UP_DELAY).toMillis()));
        config.setCommandTimeout(Math.toIntExact(timeout.plus(CLEAN_UP_DELAY).toMillis()));
        // By name, because older versions of Redisson lack these.
        MutablePropertyValues newer = new MutablePropertyValues()
                .add("protocol", "RESP2")
                .add("connectedListener", null)
                .add("disconnectedListener", null);
        new DirectFieldAccessor(config).setPropertyValues(newer, true);
        return RedisClient.create(config);
    }
}
