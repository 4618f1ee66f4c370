package dev.redisguard.spring;

import dev.redisguard.spring.client.Entry;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Set;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.data.redis.cache.FixedDurationTtlFunction;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;

/**
 * How long one cache's entries live.
 *
 * @param stock the TTL of the stock cache's configuration, or null where Guard's own setting wins
 */
record Lifetimes(CacheSettings settings, TtlFunction stock) {

    /** The server's default. A marker is never kept longer for the sake of a stock TTL. */
    private static final Duration USUAL_NULL_TTL = Duration.ofMinutes(1);

    private static final Duration SHORTEST = Duration.ofMillis(1);

    Entry entry(Object id, Object value, byte[] bytes, Set<String> tags) {
        Duration ttl = stockTtl(id, value);
        if (ttl == null) {
            return new Entry(bytes, settings.ttl(), settings.jitter(), tags);
        }
        // A TTL that is computed from the value is a deadline, as a token's is.
        return new Entry(bytes, ttl, isFixed() || settings.jitter() != null ? settings.jitter() : "0", tags);
    }

    Entry marker(Object id, Set<String> tags) {
        Duration ttl = settings.nullTtl() == null ? stockTtl(id, null) : null;
        return new Entry(null, ttl != null && ttl.compareTo(USUAL_NULL_TTL) < 0 ? ttl : settings.nullTtl(), null, tags);
    }

    @Override
    public String toString() {
        if (stock != null && !isFixed()) {
            return "TTL computed";
        }
        Duration ttl = entry(Object.class, null, null, Set.of()).ttl();
        if (ttl == null) {
            return "TTL from the server's policy (10m unless set)";
        }
        return "TTL "
                + DurationStyle.SIMPLE.print(ttl, ttl.toMillisPart() == 0 ? ChronoUnit.SECONDS : ChronoUnit.MILLIS);
    }

    private boolean isFixed() {
        return stock instanceof FixedDurationTtlFunction;
    }

    /** Null for "never expires", which nothing in Guard does. */
    private Duration stockTtl(Object id, Object value) {
        Duration ttl = stock == null ? null : stock.getTimeToLive(id, value);
        if (ttl == null || ttl.isZero() || ttl.isNegative()) {
            return null;
        }
        return ttl.compareTo(SHORTEST) < 0
                ? SHORTEST
                : ttl.compareTo(CacheSettings.TEN_YEARS) > 0 ? CacheSettings.TEN_YEARS : ttl;
    }
}
