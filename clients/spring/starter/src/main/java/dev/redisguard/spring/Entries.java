package dev.redisguard.spring;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.redisguard.spring.client.Counters;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Entry;
import dev.redisguard.spring.values.Values;
import java.io.IOException;
import java.lang.reflect.Type;
import java.time.Duration;
import org.springframework.cache.support.NullValue;

/** Makes one cache's entries from what its methods return. */
final class Entries {

    private final Values values;
    private final Lifetimes lifetimes;
    private final boolean allowsNull;
    private final Counters counters;
    private final Warnings warnings;
    private final Cache<String, Boolean> unstorableKeys = Caffeine.newBuilder()
            .maximumSize(10_000)
            .expireAfterWrite(Duration.ofMinutes(10))
            .build();

    Entries(String cache, Values values, Lifetimes lifetimes, boolean allowsNull, Counters counters) {
        this.values = values;
        this.lifetimes = lifetimes;
        this.allowsNull = allowsNull;
        this.counters = counters;
        warnings = new Warnings(cache);
    }

    Values values() {
        return values;
    }

    boolean allowsNull() {
        return allowsNull;
    }

    /** Null if the value is not to be cached. */
    Entry toStore(Key key, Object value, Type type) {
        if (value == null || value instanceof NullValue) {
            return allowsNull ? lifetimes.marker(key.id()) : null;
        }
        try {
            Entry entry = lifetimes.entry(key.id(), value, values.encode(value, type));
            unstorableKeys.invalidate(key.name());
            return entry;
        } catch (IOException refusal) {
            counters.add(Event.UNSTORABLE);
            unstorableKeys.put(key.name(), true);
            String problem = "does not store a " + value.getClass().getTypeName() + " with the codec " + values + ": "
                    + refusal.getMessage() + ". Its callers get it uncached."
                    + (values.toString().equals("graph") ? "" : " The codec graph may store it.");
            warnings.once(problem, problem, refusal);
            return null;
        }
    }

    /** Whether the key's last load here could not be stored. */
    boolean wasUnstorable(String key) {
        return unstorableKeys.getIfPresent(key) != null;
    }

    @Override
    public String toString() {
        return lifetimes + ", codec " + values + (allowsNull ? "" : ", nulls not cached");
    }
}
