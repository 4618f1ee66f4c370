package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.GuardProperties;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Redis;
import dev.redisguard.spring.redis.RedisDownException;
import io.github.resilience4j.bulkhead.Bulkhead;
import io.github.resilience4j.bulkhead.BulkheadConfig;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Semaphore;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** What the caches of one application share. */
public final class Client implements AutoCloseable {

    private static final Log LOG = LogFactory.getLog(Client.class);
    private static final Duration DISCOVERY_INTERVAL = Duration.ofSeconds(5);

    final Threads threads = new Threads();
    final Redis redis;
    final Semaphore waitingConnections;
    final Bulkhead outageLoads;
    final String keyPrefix;

    /** Fails if Redis answers and lacks the module. An application may start while Redis is down. */
    public Client(RedisConnectionFactory factory, GuardProperties properties, String keyPrefix) {
        this.keyPrefix = keyPrefix;
        redis = new Redis(factory, properties.timeout(), threads.blocking());
        waitingConnections = new Semaphore(properties.maxWaitingConnections());
        outageLoads = Bulkhead.of(
                "guard-outage",
                BulkheadConfig.custom()
                        .maxConcurrentCalls(properties.outageMaxLoads())
                        .build());
        try {
            redis.connect();
            redis.primaries().forEach(primary -> primary.check(keyPrefix));
        } catch (RedisDownException failure) {
            LOG.warn("Starting without Redis: " + NestedExceptionUtils.getMostSpecificCause(failure));
        } catch (GuardException failure) {
            close();
            throw failure;
        }
        threads.repeat(DISCOVERY_INTERVAL, redis::discoverSoon);
    }

    public Threads threads() {
        return threads;
    }

    /** What is wrong with each primary that cannot serve. */
    public Map<String, String> problems() {
        List<Node> primaries = redis.primaries();
        if (primaries.isEmpty()) {
            return Map.of("redis", "No primary is known");
        }
        Map<String, String> problems = new TreeMap<>();
        for (Node primary : primaries) {
            try {
                primary.check(keyPrefix);
            } catch (GuardException failure) {
                problems.put(primary.toString(), failure.getMessage());
            }
        }
        return problems;
    }

    @Override
    public void close() {
        threads.close();
        redis.close();
    }
}
