package dev.redisguard.spring.client;

import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.RedisDownException;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** The leases that this process holds. One timer serves them all, since most end before they need it. */
final class Leases {

    private static final Log LOG = LogFactory.getLog(Leases.class);

    /** The server's shortest idle timeout is a second. */
    private static final long KEEP_ALIVE_NANOS = TimeUnit.MILLISECONDS.toNanos(400);

    private record Id(String key, String token) {}

    private final Client client;
    private final Map<Id, ServerLease> held = new ConcurrentHashMap<>();
    private long keptAlive = System.nanoTime();

    Leases(Client client) {
        this.client = client;
    }

    /** Parses an answer. A lease can come both through the inbox and in reply to a repeated read, and counts once. */
    Read parse(String key, Object reply) {
        return Read.parse(reply, token -> {
            Id id = new Id(key, token);
            ServerLease lease = new ServerLease(client, key, token, () -> held.remove(id));
            return held.putIfAbsent(id, lease) == null ? lease : null;
        });
    }

    void tendDue() {
        long now = System.nanoTime();
        List<ServerLease> due =
                held.values().stream().filter(lease -> lease.takeTurn(now)).toList();
        client.perPrimary(due, ServerLease::key, this::tend);
        if (held.isEmpty()) {
            keptAlive = now;
        } else if (now - keptAlive > KEEP_ALIVE_NANOS) {
            keptAlive = now;
            client.redis.primaries().stream()
                    .filter(Node::isUp)
                    .forEach(primary -> client.threads.blocking().execute(() -> keepAlive(primary)));
        }
    }

    private void tend(List<ServerLease> due) {
        List<ServerLease> loading =
                due.stream().filter(ServerLease::needsRenewal).toList();
        Iterator<Object> replies = client.redis
                .callAll(loading.stream().flatMap(ServerLease::renewal).toList())
                .iterator();
        loading.forEach(lease -> lease.renewed(replies.next(), replies.next()));
    }

    private void keepAlive(Node primary) {
        try {
            primary.keepAlive();
        } catch (RedisDownException failure) {
            LOG.debug("Cannot keep a connection alive", failure);
        }
    }
}
