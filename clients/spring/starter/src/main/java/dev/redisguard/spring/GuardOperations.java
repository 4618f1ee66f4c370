package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.core.MethodClassKey;
import org.springframework.core.annotation.AnnotationUtils;

/** The application's cache operations and its purges. Those that follow the method are left to {@link LateWrites}. */
final class GuardOperations implements CacheOperationSource {

    /** Spring picks operations by their exact class, so it passes over this one. */
    static final class LateEviction extends CacheEvictOperation {

        LateEviction(CacheEvictOperation.Builder builder) {
            super(builder);
        }
    }

    private final CacheOperationSource stock;
    private final Map<MethodClassKey, List<CacheOperation>> known = new ConcurrentHashMap<>();

    GuardOperations(CacheOperationSource stock) {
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

    private List<CacheOperation> find(Method method, Class<?> owner) {
        Collection<CacheOperation> own = Objects.requireNonNullElse(stock.getCacheOperations(method, owner), List.of());
        return Stream.concat(
                        own.stream().map(GuardOperations::takeOver), Declarations.of(method, owner).purges().stream())
                .toList();
    }

    private static CacheOperation takeOver(CacheOperation operation) {
        if (!(operation instanceof CacheEvictOperation eviction) || eviction.isBeforeInvocation()) {
            return operation;
        }
        CacheEvictOperation.Builder copy = new CacheEvictOperation.Builder();
        copy.setName(eviction.getName());
        copy.setCacheNames(eviction.getCacheNames().toArray(String[]::new));
        copy.setKey(eviction.getKey());
        copy.setKeyGenerator(eviction.getKeyGenerator());
        copy.setCacheManager(eviction.getCacheManager());
        copy.setCacheResolver(eviction.getCacheResolver());
        copy.setCondition(eviction.getCondition());
        copy.setCacheWide(eviction.isCacheWide());
        return new LateEviction(copy);
    }
}
