package dev.redisguard.spring;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import dev.redisguard.spring.client.Counters;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Entry;
import dev.redisguard.spring.values.Values;
import java.io.IOException;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Set;
import org.springframework.cache.support.NullValue;

/** Makes one cache's entries from what its methods return. */
final class Entries {

    private static final int MAX_TAGS = 1000;

    /** The server's limit on the number of an entry's tags times the length of its key. */
    private static final int MAX_TAGGED_KEY_BYTES = 2 << 20;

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
    Entry toStore(Key key, Object result, Type type, Tags source) {
        Object value = result instanceof NullValue ? null : result;
        Set<String> tags = value == null && !allowsNull ? null : tags(key, value, source);
        if (tags == null || value == null) {
            return tags == null ? null : lifetimes.marker(key.id(), tags);
        }
        try {
            Entry entry = lifetimes.entry(key.id(), value, values.encode(value, type), tags);
            unstorableKeys.invalidate(key.name());
            return entry;
        } catch (IOException refusal) {
            String problem = "does not store a " + value.getClass().getTypeName() + " with the codec " + values + ": "
                    + refusal.getMessage() + ". Its callers get it uncached."
                    + (values.toString().equals("graph") ? "" : " The codec graph may store it.");
            refuse(key, problem, refusal);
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

    /** Null unless the entry can have them all: a purge would miss it. */
    private Set<String> tags(Key key, Object value, Tags source) {
        try {
            Set<String> tags = Tags.flatten(source.of(key.id(), value));
            if (tags.size() > MAX_TAGS) {
                refuse(key, "does not store a value with over " + MAX_TAGS + " tags. Give it a broader one.", null);
            } else if (tags.size() * key.name().getBytes(StandardCharsets.UTF_8).length > MAX_TAGGED_KEY_BYTES) {
                refuse(
                        key,
                        "does not store a value whose tags times its key's length exceed 2 MiB."
                                + " Give it a shorter key or fewer tags.",
                        null);
            } else {
                return tags;
            }
        } catch (RuntimeException failure) {
            String why = failure instanceof Expression.Failure
                    ? failure.getMessage()
                    : "The function for its tags failed: " + Tags.explain(failure) + ".";
            String what = value == null ? "null" : "a " + value.getClass().getTypeName();
            refuse(key, "does not store " + what + " without its tags. " + why + " The debug log has more.", failure);
        }
        return null;
    }

    private void refuse(Key key, String problem, Exception cause) {
        counters.add(Event.UNSTORABLE);
        unstorableKeys.put(key.name(), true);
        warnings.once(problem, problem, cause);
    }
}
