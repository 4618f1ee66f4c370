package dev.redisguard.spring;

import java.time.Duration;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.util.Assert;

/**
 * The settings of one cache. From ttl to backoff, what is unset is left to the server's policy. In a
 * .properties file, escape a colon in the cache's name with a backslash.
 *
 * @param enabled Whether Guard takes the cache over. Default true, but false in the application's own manager.
 * @param codec How values are stored: graph, json, serializer, or the name of a GuardCodec or RedisSerializer bean.
 * @param ttl How long a value is fresh.
 * @param nullTtl How long a null result is remembered.
 * @param jitter Extra freshness, spread over this window: a duration, or a share of the TTL such as 10%.
 * @param stale How much longer a value is served while one caller refreshes it.
 * @param ahead Last stretch of freshness in which a read refreshes the value: a duration, or a share such as 20%.
 * @param hold How long a lease lasts without renewal.
 * @param backoff How long nobody loads a key after its load failed.
 * @param maxWait How long a caller waits for another's load before it gets an exception. Default 10s.
 * @param maxLoadTime How long a load keeps its lease renewed. Default 5m.
 * @param lag How far the origin may be behind, if loads read from a database replica. Default 0.
 * @param localMaxSize Entries to keep in this process as well. Default 0, for no local tier.
 * @param localMaxAge How long a local copy is used at most, also while Redis is down. Default 1m.
 */
public record CacheSettings(
        Boolean enabled,
        String codec,
        Duration ttl,
        Duration nullTtl,
        String jitter,
        Duration stale,
        String ahead,
        Duration hold,
        Duration backoff,
        Duration maxWait,
        Duration maxLoadTime,
        Duration lag,
        Long localMaxSize,
        Duration localMaxAge) {

    private static final Duration HOUR = Duration.ofHours(1);
    private static final Duration DAY = Duration.ofDays(1);
    static final Duration TEN_YEARS = Duration.ofDays(3650);

    public CacheSettings {
        check("ttl", ttl, 1, TEN_YEARS);
        check("null-ttl", nullTtl, 1, TEN_YEARS);
        check("stale", stale, 0, TEN_YEARS);
        check("hold", hold, 1, DAY);
        check("backoff", backoff, 0, HOUR);
        check("max-wait", maxWait, 0, HOUR);
        check("max-load-time", maxLoadTime, 0, DAY);
        check("lag", lag, 0, DAY);
        check("local-max-age", localMaxAge, 1, DAY);
        jitter = window("jitter", jitter, 1000);
        ahead = window("ahead", ahead, 99);
        Assert.isTrue(localMaxSize == null || localMaxSize >= 0, "local-max-size must be 0 or more");
        Assert.isTrue(fits(ahead, ttl), "ahead must be shorter than ttl");
    }

    /** What holds where nothing is set. */
    static CacheSettings builtIn() {
        return new CacheSettings(
                null,
                null,
                null,
                null,
                null,
                null,
                null,
                null,
                null,
                Duration.ofSeconds(10),
                Duration.ofMinutes(5),
                Duration.ZERO,
                0L,
                Duration.ofMinutes(1));
    }

    /** These settings, with the gaps filled from others. */
    CacheSettings over(CacheSettings base) {
        return new CacheSettings(
                or(enabled, base.enabled),
                or(codec, base.codec),
                or(ttl, base.ttl),
                or(nullTtl, base.nullTtl),
                or(jitter, base.jitter),
                or(stale, base.stale),
                or(ahead, base.ahead),
                or(hold, base.hold),
                or(backoff, base.backoff),
                or(maxWait, base.maxWait),
                or(maxLoadTime, base.maxLoadTime),
                or(lag, base.lag),
                or(localMaxSize, base.localMaxSize),
                or(localMaxAge, base.localMaxAge));
    }

    /** The server refuses a window as long as the TTL, which the application may have set elsewhere. */
    public String aheadWithin(Duration actualTtl) {
        return fits(ahead, actualTtl) ? ahead : "50%";
    }

    private static boolean fits(String ahead, Duration ttl) {
        return ttl == null
                || ahead == null
                || ahead.endsWith("%")
                || DurationStyle.SIMPLE.parse(ahead).compareTo(ttl) < 0;
    }

    static void check(String name, Duration value, long minMillis, Duration max) {
        if (value != null && (value.compareTo(Duration.ofMillis(minMillis)) < 0 || value.compareTo(max) > 0)) {
            String limit = max.toDays() > 0 ? max.toDays() + "d" : max.toHours() + "h";
            throw new IllegalArgumentException(name + " must be from " + minMillis + "ms to " + limit);
        }
    }

    private static String window(String name, String value, int maxPercent) {
        if (value == null) {
            return null;
        }
        if (value.matches("0|\\d{1,12}(ms|s|m|h|d)")) {
            check(name, DurationStyle.SIMPLE.parse(value), 0, TEN_YEARS);
        } else if (!value.matches("\\d{1,4}%") || Integer.parseInt(value.replace("%", "")) > maxPercent) {
            throw new IllegalArgumentException(
                    name + " must be a duration such as 30s, or a share from 0% to " + maxPercent + "%");
        }
        return value;
    }

    private static <T> T or(T value, T fallback) {
        return value != null ? value : fallback;
    }
}
