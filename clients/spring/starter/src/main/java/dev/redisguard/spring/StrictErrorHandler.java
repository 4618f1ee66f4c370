package dev.redisguard.spring;

import java.util.concurrent.CompletionException;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;

/** The application's error handler, except that it cannot swallow a refusal: Spring would then run the method. */
record StrictErrorHandler(CacheErrorHandler handler) implements CacheErrorHandler {

    @Override
    public void handleCacheGetError(RuntimeException failure, Cache cache, Object key) {
        if ((failure instanceof CompletionException ? failure.getCause() : failure)
                instanceof GuardUnavailableException refusal) {
            throw refusal;
        }
        handler.handleCacheGetError(failure, cache, key);
    }

    @Override
    public void handleCachePutError(RuntimeException failure, Cache cache, Object key, Object value) {
        handler.handleCachePutError(failure, cache, key, value);
    }

    @Override
    public void handleCacheEvictError(RuntimeException failure, Cache cache, Object key) {
        handler.handleCacheEvictError(failure, cache, key);
    }

    @Override
    public void handleCacheClearError(RuntimeException failure, Cache cache) {
        handler.handleCacheClearError(failure, cache);
    }
}
