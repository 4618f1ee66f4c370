package dev.redisguard.spring;

import dev.redisguard.spring.client.Writes;
import java.lang.reflect.Type;
import java.util.function.Consumer;

/**
 * A cache under one prefix, and the writes to it. The application may compute the prefix from the thread's tenant, so
 * it is fixed when a call begins, and not when the call or its transaction ends.
 */
record Region(GuardCache cache, String prefix) {

    Key key(Object id) {
        return cache.naming().key(prefix, id);
    }

    void put(Call call, Key key, Object value, Type type) {
        if (!key.isCacheable()) {
            return;
        }
        Transaction transaction = call.transaction;
        if (call.isDistrusted() || call.leftTransaction()) {
            change(call, changes -> changes.evict(key.name()));
        } else if (transaction == null) {
            apply(changes -> changes.put(key, value, type, call.ticket(cache)));
        } else {
            long ticket = call.ticket(cache) != Writes.NO_TICKET
                    ? call.ticket(cache)
                    : cache.keyspace().writes().ticket();
            if (!transaction.defer(this, call.errorHandler, changes -> changes.put(key, value, type, ticket))) {
                apply(changes -> changes.evict(key.name()));
            }
        }
    }

    /** Invalidates after the commit, or at once if there is none to wait for. */
    void change(Call call, Consumer<Changes> invalidation) {
        boolean deferred = call.transaction != null && call.transaction.defer(this, call.errorHandler, invalidation);
        if (!deferred || call.leftTransaction()) {
            call.invalidating(() -> apply(invalidation));
            apply(invalidation);
        }
    }

    void changeNowAndAtCommit(Call call, Consumer<Changes> invalidation) {
        if (call.transaction != null) {
            call.transaction.defer(this, call.errorHandler, invalidation);
        }
        call.invalidating(() -> apply(invalidation));
        apply(invalidation);
    }

    private void apply(Consumer<Changes> change) {
        Changes changes = new Changes(this, null);
        change.accept(changes);
        changes.apply();
    }
}
