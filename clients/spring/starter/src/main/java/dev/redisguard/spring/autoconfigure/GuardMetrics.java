package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.GuardCacheManager;
import dev.redisguard.spring.client.Counters;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.Keyspace;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.core.instrument.binder.cache.CacheMeterBinder;
import java.util.Locale;

/**
 * The meters of every cache.
 *
 * @param stockMeters whether to keep up the {@code cache.*} meters that the stock cache's statistics give
 */
record GuardMetrics(GuardCacheManager caches, boolean stockMeters) implements MeterBinder {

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
            registry.gauge("guard.invalidations.pending", cache, keyspace, Keyspace::pendingInvalidations);
            if (stockMeters) {
                new StockMeters(name, keyspace.counters()).bindTo(registry);
            }
        });
    }

    private static final class StockMeters extends CacheMeterBinder<Counters> {

        private final Counters counters;

        StockMeters(String name, Counters counters) {
            super(counters, name, Tags.of("cache.manager", "cacheManager", "name", name));
            this.counters = counters;
        }

        @Override
        protected Long size() {
            return null;
        }

        @Override
        protected long hitCount() {
            return counters.get(Event.HIT) + counters.get(Event.NULL);
        }

        @Override
        protected Long missCount() {
            return counters.get(Event.MISS);
        }

        @Override
        protected Long evictionCount() {
            return null;
        }

        @Override
        protected long putCount() {
            return counters.get(Event.PUT) + counters.get(Event.FILLED);
        }

        @Override
        protected void bindImplementationSpecificMetrics(MeterRegistry registry) {
            FunctionCounter.builder("cache.removals", counters, each -> each.get(Event.EVICTED))
                    .tags(getTagsWithCacheName())
                    .register(registry);
        }
    }
}
