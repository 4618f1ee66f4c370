package dev.redisguard.spring;

import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Invalidation;
import dev.redisguard.spring.client.Invalidation.Kind;
import dev.redisguard.spring.keys.Ids;
import java.lang.reflect.Type;
import java.util.List;
import java.util.stream.Stream;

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

    /** What purges the ids with this start, and the few whose start cannot be told from their keys. It is counted. */
    List<Invalidation> purging(String start, boolean soft) {
        cache.keyspace().counters().add(Event.CLEARED);
        return Stream.concat(Stream.of(start), start.isEmpty() ? Stream.empty() : Ids.RESPELT.stream())
                .map(each -> new Invalidation(Kind.PREFIX, prefix + each, soft, prefix))
                .toList();
    }
}
