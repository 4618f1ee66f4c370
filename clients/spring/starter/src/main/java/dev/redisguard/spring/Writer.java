package dev.redisguard.spring;

import dev.redisguard.spring.client.Client;
import dev.redisguard.spring.client.Invalidation;
import dev.redisguard.spring.client.Invalidations;
import java.util.List;
import java.util.function.Consumer;
import org.springframework.cache.Cache;
import org.springframework.cache.support.NoOpCache;

/**
 * One call's writes. Each goes at once, with the call's others, or after the commit.
 *
 * @param subject the cache to name to an error handler
 */
record Writer(Call call, Invalidations invalidations, Cache subject) {

    static Writer ofTags(Call call, Client client) {
        return new Writer(call, client.invalidations(), new NoOpCache("(tags)"));
    }

    void put(Changes.Put put) {
        if (call.isDistrusted() || call.leftTransaction()) {
            invalidate(List.of(put.eviction()));
        } else if (call.transaction == null) {
            send(changes -> changes.put(put));
        } else if (!defer(changes -> changes.put(put))) {
            send(changes -> changes.add(put.eviction()));
        }
    }

    void purgeTags(Object tags, boolean soft) {
        invalidate(Tags.flatten(tags).stream()
                .map(tag -> invalidations.ofTag(tag, soft))
                .toList());
    }

    /** Invalidates after the commit, or now if there is none to wait for. */
    void invalidate(List<Invalidation> batch) {
        Consumer<Changes> change = changes -> batch.forEach(changes::add);
        if (!defer(change) || call.leftTransaction()) {
            call.invalidating(() -> invalidations.send(batch));
            send(change);
        }
    }

    void invalidateNowAndAtCommit(List<Invalidation> batch) {
        defer(changes -> batch.forEach(changes::add));
        call.invalidating(() -> invalidations.send(batch));
        invalidations.send(batch);
    }

    private boolean defer(Consumer<Changes> change) {
        return call.transaction != null && call.transaction.defer(this, change);
    }

    private void send(Consumer<Changes> change) {
        if (!call.gather(change)) {
            Changes changes = new Changes(invalidations);
            change.accept(changes);
            changes.apply();
        }
    }
}
