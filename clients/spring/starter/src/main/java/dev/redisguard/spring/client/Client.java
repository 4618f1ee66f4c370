package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.GuardProperties;
import dev.redisguard.spring.keys.Ids;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Redis;
import dev.redisguard.spring.redis.RedisDownException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Collection;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Function;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** What the caches of one application share. */
public final class Client implements AutoCloseable {

    private static final Log LOG = LogFactory.getLog(Client.class);
    private static final Duration TICK = Duration.ofMillis(25);
    private static final Duration WATCH_INTERVAL = Duration.ofMillis(200);
    private static final int MAX_TAG_BYTES = 256;
    private static final int KEPT_TAG_BYTES = 190;

    final Threads threads = new Threads();
    final Redis redis;
    final String keyPrefix;
    final Duration timeout;
    final Outage outage;
    final Waiters waiters = new Waiters(this);
    final Leases leases = new Leases(this);
    final List<LocalTier> localTiers = new CopyOnWriteArrayList<>();

    private final Invalidations invalidations;
    private final Map<Node, Inbox> inboxes = new ConcurrentHashMap<>();
    private boolean closed;

    /** Fails if Redis answers and lacks the module. An application may start while Redis is down. */
    public Client(RedisConnectionFactory factory, GuardProperties properties, String keyPrefix) {
        this.keyPrefix = keyPrefix;
        timeout = properties.timeout();
        redis = new Redis(factory, timeout, threads.blocking());
        outage = new Outage(properties.outageMaxLoads());
        invalidations = new Invalidations(this);
        try {
            redis.connect();
            for (Node primary : redis.primaries()) {
                inboxes.computeIfAbsent(primary, same -> new Inbox(this, primary))
                        .listen(Duration.ZERO);
            }
        } catch (RedisDownException failure) {
            LOG.warn("Starting without Redis: " + NestedExceptionUtils.getMostSpecificCause(failure));
        } catch (GuardException failure) {
            close();
            throw failure;
        }
        inboxes.values().forEach(Inbox::start);
        threads.repeat(WATCH_INTERVAL, this::watch);
        threads.tick(TICK, waiters::repeatDue);
        threads.tick(TICK, leases::tendDue);
        threads.tick(Duration.ofSeconds(5), this::forgetOld);
    }

    public Threads threads() {
        return threads;
    }

    public Invalidations invalidations() {
        return invalidations;
    }

    /** What is wrong with each primary that cannot serve. */
    public Map<String, String> problems() {
        Map<String, String> problems = new TreeMap<>();
        inboxes.forEach((primary, inbox) -> problems.compute(primary.toString(), (same, none) -> inbox.problem()));
        return inboxes.isEmpty() ? Map.of("redis", "No primary is known") : problems;
    }

    @Override
    public synchronized void close() {
        closed = true;
        threads.close();
        redis.close();
        inboxes.values().forEach(Inbox::close);
        localTiers.forEach(LocalTier::close);
        waiters.close();
        invalidations.close();
    }

    /** A primary has begun a new term, and may lack our latest invalidations and know none of our waiters. */
    void replaced(Node primary) {
        invalidations.replayOn(primary);
        localTiers.forEach(tier -> tier.changed(null));
        waiters.askAgainSoon(primary);
    }

    /** Does work in the background, so that a primary that hangs holds up only its own share. */
    <T> void perPrimary(List<T> items, Function<T, String> key, Consumer<List<T>> work) {
        for (List<T> share : Redis.groups(items, item -> redis.owner(key.apply(item)), Integer.MAX_VALUE)) {
            threads.blocking().execute(() -> work.accept(share));
        }
    }

    Command withTags(Command command, Collection<String> tags) {
        return tags.isEmpty()
                ? command
                : command.with("TAGS", tags.size())
                        .with(tags.stream().map(this::spell).toArray());
    }

    private void watch() {
        try {
            redis.refresh();
        } catch (GuardException failure) {
            LOG.debug("Cannot find the Redis primaries", failure);
        }
        keepInboxes(redis.primaries());
    }

    private synchronized void keepInboxes(List<Node> primaries) {
        for (Node primary : primaries) {
            if (!closed && inboxes.putIfAbsent(primary, new Inbox(this, primary)) == null) {
                inboxes.get(primary).start();
            }
        }
        inboxes.keySet().stream().filter(node -> !primaries.contains(node)).forEach(former -> {
            inboxes.remove(former).close();
            former.disconnect();
        });
    }

    /** The minute to remember ends when a primary was last heard, however long its failover takes. */
    private void forgetOld() {
        long now = System.nanoTime();
        List<Long> heard = inboxes.values().stream().map(Inbox::heardAt).toList();
        if (!heard.contains(null)) {
            heard.stream().min(Comparator.comparing(time -> time - now)).ifPresent(invalidations::forgetMinuteBefore);
        }
    }

    /** Every client shortens a long tag alike, so that each can purge the others' entries. */
    private byte[] spell(String tag) {
        byte[] whole = (keyPrefix + tag).getBytes(StandardCharsets.UTF_8);
        if (whole.length <= MAX_TAG_BYTES) {
            return whole;
        }
        byte[] hash = ("#" + Ids.sha256(whole)).getBytes(StandardCharsets.UTF_8);
        return ByteBuffer.allocate(KEPT_TAG_BYTES + hash.length)
                .put(whole, 0, KEPT_TAG_BYTES)
                .put(hash)
                .array();
    }
}
