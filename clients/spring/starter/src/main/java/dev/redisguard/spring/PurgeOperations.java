package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.aop.support.AopUtils;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.MethodClassKey;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;

/**
 * The application's cache operations, and an eviction for each {@link CachePurge}. Spring then evaluates and times it
 * like any other, and its name tells the interceptor what to do with the key.
 */
final class PurgeOperations implements CacheOperationSource {

    /** The names of our operations. */
    enum Step {
        TAGS,
        SOFT_TAGS,
        PREFIX,
        SOFT_PREFIX,
        /** Ends a method with several writes, which go together: Spring would skip the rest after one had failed. */
        SEND;

        /** Null for one of the application's operations, which are named after their methods. */
        static Step of(CacheOperation operation) {
            return operation.getName().startsWith("#")
                    ? valueOf(operation.getName().substring(1))
                    : null;
        }

        boolean isSoft() {
            return this == SOFT_TAGS || this == SOFT_PREFIX;
        }
    }

    private final CacheOperationSource stock;
    private final Map<MethodClassKey, List<CacheOperation>> known = new ConcurrentHashMap<>();

    PurgeOperations(CacheOperationSource stock) {
        this.stock = stock;
    }

    @Override
    public boolean isCandidateClass(Class<?> type) {
        return stock.isCandidateClass(type) || AnnotationUtils.isCandidateClass(type, CachePurge.class);
    }

    @Override
    public Collection<CacheOperation> getCacheOperations(Method method, Class<?> owner) {
        MethodClassKey key = new MethodClassKey(method, owner);
        List<CacheOperation> operations = known.get(key);
        if (operations == null) {
            operations = find(method, owner);
            known.put(key, operations);
        }
        return operations.isEmpty() ? null : operations;
    }

    private List<CacheOperation> find(Method declared, Class<?> owner) {
        List<CacheOperation> operations =
                new ArrayList<>(Objects.requireNonNullElse(stock.getCacheOperations(declared, owner), List.of()));
        Method method = AopUtils.getMostSpecificMethod(declared, owner);
        for (CachePurge purge : AnnotatedElementUtils.findMergedRepeatableAnnotations(method, CachePurge.class)) {
            add(purge, method, operations);
        }
        int writes = operations.stream()
                .filter(operation -> !(operation instanceof CacheableOperation))
                .mapToInt(operation -> Math.max(1, operation.getCacheNames().size()))
                .sum();
        if (writes > 1) {
            operations.add(operation(Step.SEND, "''", ""));
        }
        return List.copyOf(operations);
    }

    private static void add(CachePurge purge, Method method, List<CacheOperation> operations) {
        if (purge.cacheNames().length == 0
                && (purge.tags().length == 0 || !purge.prefix().isEmpty())) {
            throw new GuardException(
                    "@CachePurge on " + method + " needs tags or cacheNames, and cacheNames with a prefix.");
        }
        if (purge.cacheNames().length > 0) {
            String prefix = purge.prefix().isEmpty() ? "''" : purge.prefix();
            TagExpressions.parse(prefix, method);
            operations.add(operation(
                    purge.soft() ? Step.SOFT_PREFIX : Step.PREFIX, prefix, purge.condition(), purge.cacheNames()));
        }
        if (purge.tags().length > 0) {
            String tags = TagExpressions.asList(purge.tags());
            TagExpressions.parse(tags, method);
            operations.add(operation(purge.soft() ? Step.SOFT_TAGS : Step.TAGS, tags, purge.condition()));
        }
    }

    private static CacheOperation operation(Step step, String key, String condition, String... caches) {
        CacheEvictOperation.Builder operation = new CacheEvictOperation.Builder();
        operation.setName("#" + step);
        operation.setKey(key);
        operation.setCondition(condition);
        operation.setCacheNames(caches);
        return operation.build();
    }
}
