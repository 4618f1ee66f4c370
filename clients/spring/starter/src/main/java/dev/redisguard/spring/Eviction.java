package dev.redisguard.spring;

import dev.redisguard.spring.LateWrites.Outcome;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.function.Predicate;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.util.Assert;

/**
 * What an invocation evicts for a {@code @CacheEvict}, or for a {@code @CachePut} that got no value. Spring evaluates
 * the condition and the key, for a result.
 */
record Eviction(
        CacheOperation operation,
        Collection<? extends Cache> caches,
        Predicate<Object> condition,
        UnaryOperator<Object> key,
        CacheErrorHandler handler) {

    private static final Pattern RESULT = Pattern.compile("#result\\b");

    boolean usesResult() {
        return usesResult(operation.getKey()) || usesResult(operation.getCondition());
    }

    void send(Outcome outcome) {
        boolean puts = operation instanceof CachePutOperation;
        // A cache that is not Guard's keeps Spring's rule.
        List<? extends Cache> due = caches.stream()
                .filter(cache -> outcome.succeeded() ? !puts : cache instanceof BoundCache)
                .toList();
        if (due.isEmpty() || isRuledOut(outcome)) {
            return;
        }
        if (operation instanceof CacheEvictOperation eviction && eviction.isCacheWide()) {
            due.forEach(cache -> outcome.attempt(() -> clear(cache)));
        } else if (!usesResult(operation.getKey())) {
            evict(due, null, outcome);
        } else if (!puts) {
            outcome.items().forEach(item -> outcome.attempt(() -> evict(due, item, outcome)));
        }
    }

    private boolean isRuledOut(Outcome outcome) {
        if (!usesResult(operation.getCondition())) {
            return !condition.test(null);
        }
        List<?> items = outcome.items().isEmpty() ? Collections.singletonList(null) : outcome.items();
        return outcome.succeeded() && items.size() == 1 && !condition.test(items.get(0));
    }

    private void evict(List<? extends Cache> due, Object result, Outcome outcome) {
        Object id = key.apply(result);
        Assert.notNull(id, () -> "Null key returned for cache operation " + operation);
        due.forEach(cache -> outcome.attempt(() -> {
            try {
                cache.evict(id);
            } catch (RuntimeException failure) {
                handler.handleCacheEvictError(failure, cache, id);
            }
        }));
    }

    private void clear(Cache cache) {
        try {
            cache.clear();
        } catch (RuntimeException failure) {
            handler.handleCacheClearError(failure, cache);
        }
    }

    private static boolean usesResult(String expression) {
        return RESULT.matcher(expression).find();
    }
}
