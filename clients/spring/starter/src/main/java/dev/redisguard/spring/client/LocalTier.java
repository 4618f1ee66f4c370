package dev.redisguard.spring.client;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.redisguard.spring.CacheSettings;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.redis.Feed;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Redis;
import dev.redisguard.spring.redis.RedisDownException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * Copies of values in this process, which tracking removes when their keys change.
 *
 * <p>An invalidation can overtake the reply that it concerns, as they come on different connections. So a read first
 * leaves a claim under the key, and stores its reply only if that claim is still there.
 */
final class LocalTier {

    private static final Log LOG = LogFactory.getLog(LocalTier.class);

    /** A value or just a claim. Identity matters, so it is not a record. */
    static final class Copy {

        private final byte[] value;
        private final long readAt;
        private final long freshNanos;
        private final Feed feed;

        private Copy(byte[] value, long readAt, long freshNanos, Feed feed) {
            this.value = value;
            this.readAt = readAt;
            this.freshNanos = freshNanos;
            this.feed = feed;
        }

        boolean isFresh() {
            return System.nanoTime() - readAt < freshNanos && feed.isOpen();
        }
    }

    private final Redis redis;
    private final String prefix;
    private final Counters counters;
    private final long maxAgeNanos;
    private final Map<Node, Feed> feeds = new ConcurrentHashMap<>();

    /** Null when the tier is off. */
    private final Cache<String, Copy> copies;

    LocalTier(Client client, String prefix, CacheSettings settings, Counters counters) {
        this.counters = counters;
        this.prefix = prefix;
        redis = client.redis;
        maxAgeNanos = settings.localMaxAge().toNanos();
        copies = settings.localMaxSize() == 0
                ? null
                : Caffeine.newBuilder()
                        .maximumSize(settings.localMaxSize())
                        .expireAfterWrite(settings.localMaxAge())
                        .build();
        if (isEnabled()) {
            client.localTiers.add(this);
            client.threads.repeat(Duration.ofSeconds(1), this::keepFeeds);
        }
    }

    boolean isEnabled() {
        return copies != null;
    }

    /** A fresh copy, or else the claim to pass to {@link #after}. Null if the key's primary is not being tracked. */
    Copy before(String key) {
        Node owner = isEnabled() && key.startsWith(prefix) ? redis.owner(key) : null;
        Feed feed = owner == null ? null : feeds.get(owner);
        if (feed == null || !feed.isOpen()) {
            return null;
        }
        Copy copy = copies.getIfPresent(key);
        if (copy != null && copy.feed == feed) {
            return copy;
        }
        return copies.asMap()
                .compute(
                        key, (k, old) -> old == null ? new Copy(null, System.nanoTime(), 0, feed) : reclaim(old, feed));
    }

    /** Keeps a copy of what the server said or, if it is down, answers in its place. */
    Read after(String key, Copy claim, Read read) {
        if (!isEnabled()) {
            return read;
        }
        if (read.isDown()) {
            Copy copy = copies.getIfPresent(key);
            boolean usable = copy != null && copy.value != null && System.nanoTime() - copy.readAt < maxAgeNanos;
            return usable ? Read.answer(copy.value, 0) : read;
        }
        if (claim != null && read.value() != null) {
            long freshNanos = Math.min(TimeUnit.MILLISECONDS.toNanos(read.millis()), maxAgeNanos);
            copies.asMap().replace(key, claim, new Copy(read.value(), System.nanoTime(), freshNanos, claim.feed));
        } else {
            copies.invalidate(key);
        }
        return read;
    }

    Read hit(Copy copy) {
        counters.add(Event.LOCAL_HIT);
        return Read.answer(copy.value, 0);
    }

    /** Null stands for all keys. */
    void changed(String key) {
        if (isEnabled() && key == null) {
            copies.invalidateAll();
        } else if (isEnabled()) {
            copies.invalidate(key);
        }
    }

    /** This process must not wait for tracking to tell it what it did itself. */
    void drop(Invalidation invalidation) {
        if (invalidation.isPurge()) {
            if (invalidation.mayCover(prefix) || invalidation.subject().startsWith(prefix)) {
                changed(null);
            }
        } else {
            changed(invalidation.subject());
        }
    }

    void close() {
        feeds.values().forEach(Feed::close);
    }

    /** A copy from another feed may have missed its invalidation, so only an outage may use it. */
    private static Copy reclaim(Copy old, Feed feed) {
        return old.feed == feed ? old : new Copy(old.value, old.readAt, 0, feed);
    }

    private void keepFeeds() {
        List<Node> primaries = redis.primaries();
        feeds.forEach((node, feed) -> {
            if (!feed.isOpen() || !primaries.contains(node)) {
                feeds.remove(node).close();
            }
        });
        for (Node primary : primaries.stream().filter(Node::isUp).toList()) {
            try {
                if (!feeds.containsKey(primary)) {
                    feeds.put(primary, primary.track(prefix, this::changed));
                }
                feeds.get(primary).heartbeat();
            } catch (RedisDownException failure) {
                LOG.debug("Cannot track " + primary, failure);
            }
        }
    }
}
