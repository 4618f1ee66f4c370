package dev.redisguard.tests;

import java.util.List;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.LoggingCacheErrorHandler;
import org.springframework.context.annotation.Configuration;

/** One server and two applications, for the tests that leave them running. */
final class Shared {

    static final Server REDIS = Server.withGuard();

    private static final String[] SETTINGS = {
        "guard.defaults.backoff=50ms",
        "guard.caches.impatient.max-wait=200ms",
        "guard.caches.impatient.backoff=1m",
        "guard.caches.stale.stale=1h",
        "guard.caches.timed.ttl=1h",
        "guard.caches.timed.jitter=0",
        "guard.caches.timed.null-ttl=2h",
        "guard.caches.near.local-max-size=100"
    };

    static final App ONE = App.on(REDIS, List.of(Shapes.class, Lists.class), SETTINGS);
    static final App TWO = App.on(REDIS, List.of(Shapes.class, Lists.class, LenientErrors.class), SETTINGS);

    private Shared() {}

    static App either(int i) {
        return i % 2 == 0 ? ONE : TWO;
    }

    @Configuration(proxyBeanMethods = false)
    static class LenientErrors implements CachingConfigurer {

        @Override
        public CacheErrorHandler errorHandler() {
            return new LoggingCacheErrorHandler();
        }
    }
}
