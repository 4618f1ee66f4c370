package dev.redisguard.spring;

import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Invalidation;
import dev.redisguard.spring.client.Invalidation.Kind;
import dev.redisguard.spring.keys.Ids;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.SimpleKeyGenerator;

/**
 * A cache under one prefix, and the writes to it. The application may compute the prefix from the thread's tenant, so
 * it is fixed when a call begins, and not when the call or its transaction ends.
 */
record Region(GuardCache cache, String prefix) {

    Key key(Object id) {
        return cache.naming().key(prefix, id);
    }

    void put(Call call, Key key, Object value, Type type) {
        if (key.isCacheable()) {
            writer(call).put(new Changes.Put(this, key, value, type, call.tags(), call.writingSince()));
        }
    }

    Writer writer(Call call) {
        return new Writer(call, cache.keyspace().invalidations(), cache);
    }

    Invalidation eviction(String key, boolean soft) {
        return new Invalidation(Kind.KEY, key, soft, prefix);
    }

    /** What evicts an id. It is counted. */
    List<Invalidation> evicting(Object id, boolean soft) {
        cache.keyspace().counters().add(Event.EVICTED);
        return List.of(eviction(key(id).name(), soft));
    }

    /** Checks the start of some ids: text, or a list of leading arguments. */
    static Object start(Object given) {
        if (given instanceof List<?> leading) {
            return leading.isEmpty() ? "" : new ArrayList<>(leading);
        }
        return Tags.text(given, "a prefix must be text (empty for the whole cache) or a List of leading arguments");
    }

    /** What purges the ids with this {@link #start}, and the few whose keys hide their start. It is counted. */
    List<Invalidation> purging(Object start, boolean soft) {
        cache.keyspace().counters().add(Event.CLEARED);
        List<Invalidation> all = new ArrayList<>();
        List<String> starts = new ArrayList<>(start.equals("") ? List.of() : Ids.RESPELT);
        if (start instanceof List<?> leading) {
            starts.addAll(cache.naming().starts(leading));
            // They may be all the arguments.
            Stream.of(SimpleKeyGenerator.generateKey(leading.toArray()), leading)
                    .forEach(id -> all.add(eviction(key(id).name(), soft)));
        } else {
            starts.add((String) start);
        }
        starts.forEach(each -> all.add(new Invalidation(Kind.PREFIX, prefix + each, soft, prefix)));
        return all;
    }
}
