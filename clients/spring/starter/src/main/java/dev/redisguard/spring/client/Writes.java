package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Redis;
import dev.redisguard.spring.redis.RedisDownException;
import dev.redisguard.spring.redis.Replies;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** Puts and invalidations. One that an outage defeats throws, and is retried until Redis acknowledges it. */
public final class Writes {

    /** The ticket of a put that follows no write to the origin, and so can lose no race. */
    public static final long NO_TICKET = Long.MAX_VALUE;

    private static final Log LOG = LogFactory.getLog(Writes.class);
    private static final Duration RETRY_INTERVAL = Duration.ofMillis(250);
    private static final int MAX_PENDING = 100_000;
    private static final int BATCH = 1000;

    private final Keyspace keyspace;
    private final Redis redis;

    // Each failure leaves a new object, so that a retry settles only the failures that came before it.
    private final Map<String, Object> pendingKeys = new ConcurrentHashMap<>();
    private final Map<String, Object> pendingPrefixes = new ConcurrentHashMap<>();

    Writes(Keyspace keyspace) {
        this.keyspace = keyspace;
        redis = keyspace.client.redis;
        keyspace.client.threads.repeat(RETRY_INTERVAL, this::retry);
    }

    /** Taken before writing to the origin, for the put that follows. */
    public long ticket() {
        try {
            return keyspace.journal.now();
        } catch (RedisDownException failure) {
            return 0;
        }
    }

    /**
     * Stores a value over whatever is there. If another write of the key came since the ticket, nobody knows which the
     * origin saw last, so the key is invalidated instead.
     */
    public void put(String prefix, String key, Entry entry, long ticket) {
        try {
            Journal.Times stamp = keyspace.journal.stamp(key);
            if (stamp.last() < ticket) {
                redis.call(keyspace.write(key, entry));
                keyspace.local.changed(key);
                if (keyspace.journal.lastWrite(key) == stamp.now()) {
                    keyspace.counters.add(Event.PUT);
                    return;
                }
            }
        } catch (GuardException failure) {
            LOG.debug("Cannot put, so invalidating", failure);
        }
        evict(prefix, List.of(key), false);
    }

    /** Evicts keys that have this prefix. A soft eviction leaves the values usable for their stale window. */
    public void evict(String prefix, Collection<String> keys, boolean soft) {
        keys.forEach(key -> keyspace.counters.add(Event.EVICTED));
        try {
            delete(keys, soft ? "GUARD.SOFTDEL" : "GUARD.DEL");
        } catch (RedisDownException failure) {
            if (pendingKeys.size() + keys.size() > MAX_PENDING) {
                pendingPrefixes.put(prefix, new Object());
            } else {
                keys.forEach(key -> pendingKeys.put(key, new Object()));
            }
            throw willRetry(failure);
        } finally {
            keys.forEach(keyspace.local::changed);
        }
    }

    public void clear(String prefix) {
        keyspace.counters.add(Event.CLEARED);
        try {
            sweep(prefix);
        } catch (RedisDownException failure) {
            pendingPrefixes.put(prefix, new Object());
            throw willRetry(failure);
        } finally {
            keyspace.local.flushed();
        }
    }

    public int pending() {
        return pendingKeys.size() + pendingPrefixes.size();
    }

    boolean isPending(String key) {
        return !pendingPrefixes.isEmpty() && pendingPrefixes.keySet().stream().anyMatch(key::startsWith)
                || !pendingKeys.isEmpty() && pendingKeys.containsKey(key);
    }

    void close() {
        if (pending() > 0) {
            LOG.error("Stopping with " + pending() + " invalidations that Redis never acknowledged. Cache '"
                    + keyspace.name + "' may serve old values until they expire or it is cleared.");
        }
    }

    private void retry() {
        try {
            pendingPrefixes.forEach((prefix, failure) -> {
                sweep(prefix);
                pendingPrefixes.remove(prefix, failure);
            });
            if (!pendingKeys.isEmpty()) {
                Map<String, Object> failures = new HashMap<>(pendingKeys);
                delete(failures.keySet(), "GUARD.DEL");
                failures.forEach(pendingKeys::remove);
            }
        } catch (RedisDownException failure) {
            LOG.trace("Redis is still down", failure);
        }
    }

    private void delete(Collection<String> keys, String command) {
        List<Object> replies = new ArrayList<>(redis.callAll(keyspace.journal.stamps(keys)));
        replies.addAll(callOnGroups(command, keys));
        throwWorst(replies);
    }

    /** A load in flight has a placeholder, so deleting every key fences it too. */
    private void sweep(String prefix) {
        List<Object> replies = new ArrayList<>(redis.callAll(List.of(keyspace.journal.clearStamp())));
        for (Node primary : redis.discoverPrimaries()) {
            try {
                sweep(primary, prefix);
            } catch (GuardException failure) {
                replies.add(failure);
            }
        }
        throwWorst(replies);
    }

    private void sweep(Node primary, String prefix) {
        // A clear may stand for inserts, whose ids the gate would never learn.
        primary.call(Command.of("GUARD.GATE", "DROP", prefix));
        String pattern = prefix.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*";
        String cursor = "0";
        do {
            List<?> page = (List<?>)
                    primary.call(Command.of("SCAN", cursor, "MATCH", pattern, "COUNT", BATCH, "TYPE", "string"));
            throwWorst(callOnGroups("GUARD.DEL", (List<?>) page.get(1)));
            cursor = Replies.text(page.get(0));
        } while (!cursor.equals("0"));
    }

    private List<Object> callOnGroups(String command, Collection<?> keys) {
        return redis.callAll(redis.groups(keys, BATCH).stream()
                .map(group -> Command.near(group.get(0), command).with(group.toArray()))
                .toList());
    }

    /** An outage comes first, for it is what gets the write retried. */
    private static void throwWorst(List<Object> replies) {
        GuardException worst = null;
        for (Object reply : replies) {
            if (reply instanceof GuardException failure && !(worst instanceof RedisDownException)) {
                worst = failure;
            }
        }
        if (worst != null) {
            throw worst;
        }
    }

    private GuardException willRetry(RedisDownException failure) {
        return new GuardException(
                "Redis did not acknowledge an invalidation in cache '" + keyspace.name + "'. It will be retried.",
                failure);
    }
}
