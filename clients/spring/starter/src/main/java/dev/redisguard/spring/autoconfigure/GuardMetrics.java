package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.GuardCacheManager;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.client.Writes;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.Locale;

/** The meters of every cache. */
record GuardMetrics(GuardCacheManager caches) implements MeterBinder {

    @Override
    public void bindTo(MeterRegistry registry) {
        caches.observe((name, keyspace) -> {
            Tags cache = Tags.of("cache", name);
            for (Event event : Event.values()) {
                FunctionCounter.builder(event.meter(), keyspace.counters(), counters -> counters.get(event))
                        .tags(cache.and("result", event.name().toLowerCase(Locale.ROOT)))
                        .register(registry);
            }
            registry.gauge("guard.waiters", cache, keyspace, Keyspace::waiters);
            registry.gauge("guard.invalidations.pending", cache, keyspace.writes(), Writes::pending);
        });
    }
}
