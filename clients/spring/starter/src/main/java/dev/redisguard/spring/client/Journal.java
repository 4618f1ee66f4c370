package dev.redisguard.spring.client;

import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Redis;
import dev.redisguard.spring.redis.RedisDownException;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.TimeUnit;

/**
 * When a cache was last cleared, and when its keys were last written, by the clock of the node that holds the journal.
 * It is a hash of fixed size, in which keys share fields: a collision costs one load.
 *
 * <p>It knows two things that the module cannot. A clear finds only the keys that exist, so LAG misses it for the
 * rest. And a put has no lease, so nothing else shows that another write overtook it.
 */
final class Journal {

    private static final int FIELDS = 4096;
    private static final String CLEAR = "clear";

    private static final String SCRIPT = """
            #!lua flags=allow-oom
            local time = redis.call('TIME')
            local now = time[1] * 1000000 + time[2]
            local last = redis.call('HMGET', KEYS[1], ARGV[1], 'clear')
            if ARGV[2] == 'stamp' then
              redis.call('HSET', KEYS[1], ARGV[1], now)
              redis.call('EXPIRE', KEYS[1], 86400)
            end
            return {now, math.max(last[1] or 0, last[2] or 0)}""";

    /** The time now, and that of the last write or clear before it, in microseconds. */
    record Times(long now, long last) {}

    private final Redis redis;
    private final String key;

    Journal(Redis redis, String key) {
        this.redis = redis;
        this.key = key;
    }

    long now() {
        return call(CLEAR, "read").now;
    }

    Times stamp(String written) {
        return call(field(written), "stamp");
    }

    List<Command> stamps(Collection<String> written) {
        return written.stream()
                .map(Journal::field)
                .distinct()
                .map(field -> command(field, "stamp"))
                .toList();
    }

    Command clearStamp() {
        return command(CLEAR, "stamp");
    }

    long lastWrite(String written) {
        return call(field(written), "read").last;
    }

    boolean mayHaveClearedSince(long since) {
        try {
            Times times = call(CLEAR, "read");
            return times.now - times.last <= TimeUnit.NANOSECONDS.toMicros(System.nanoTime() - since);
        } catch (RedisDownException failure) {
            return true;
        }
    }

    private Times call(String field, String action) {
        List<?> reply = (List<?>) redis.call(command(field, action));
        return new Times((Long) reply.get(0), (Long) reply.get(1));
    }

    private Command command(String field, String action) {
        return Command.near(key, "EVAL").with(SCRIPT, 1, key, field, action);
    }

    private static String field(String written) {
        // Multiplying spreads ids that differ only in their last digits.
        return Integer.toString((written.hashCode() * 0x9E3779B1 >>> 16) % FIELDS);
    }
}
