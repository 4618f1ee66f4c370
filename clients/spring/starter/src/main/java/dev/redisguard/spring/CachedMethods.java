package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.core.GenericTypeResolver;
import org.springframework.core.KotlinDetector;
import org.springframework.core.MethodParameter;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.ResolvableType;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** What the application's annotated methods declare. */
final class CachedMethods {

    /** One annotation's use of one cache. The type is null for an eviction. Tags and purges need Guard. */
    record Use(String cache, CacheOperation operation, Type type, boolean needsGuard) {}

    private CachedMethods() {}

    static List<Use> findAll(ListableBeanFactory beans, CacheOperationSource source) {
        List<Use> uses = new ArrayList<>();
        for (String bean : beans.getBeanNamesForType(Object.class, true, false)) {
            Class<?> type = beans.getType(bean, false);
            try {
                if (type != null && Proxy.isProxyClass(type)) {
                    List.of(type.getInterfaces()).forEach(each -> find(each, source, uses));
                } else if (type != null) {
                    find(ClassUtils.getUserClass(type), source, uses);
                }
            } catch (IllegalStateException optionalDependency) {
                // Its methods name classes that are absent, so Spring could not have advised it either.
            }
        }
        return uses;
    }

    /** Whether the result comes later, other than in a CompletableFuture. */
    static boolean isReactive(Method method) {
        return !CompletableFuture.class.isAssignableFrom(method.getReturnType())
                && (adapter(method.getReturnType()) != null || KotlinDetector.isSuspendingFunction(method));
    }

    static boolean comesLater(Object result) {
        return result instanceof CompletableFuture || result != null && adapter(result.getClass()) != null;
    }

    /** The type of what Spring caches for a method: its result, less the wrapper that Spring takes off. */
    static Type valueType(Method method, Class<?> owner) {
        MethodParameter result = new MethodParameter(method, -1);
        Type declared = GenericTypeResolver.resolveType(result.getGenericParameterType(), owner);
        Class<?> raw = result.getParameterType();
        ReactiveAdapter adapter = adapter(raw);
        if (adapter == null && raw != Optional.class && !CompletableFuture.class.isAssignableFrom(raw)) {
            // Spring takes an Optional off by its class, also where only a type variable stands for it.
            return ResolvableType.forType(declared).toClass() == Optional.class ? Object.class : declared;
        }
        ResolvableType content = ResolvableType.forType(declared).getGeneric(0);
        Type contentType = content == ResolvableType.NONE ? Object.class : content.getType();
        return adapter != null && adapter.isMultiValue()
                ? ResolvableType.forClassWithGenerics(List.class, ResolvableType.forType(contentType))
                        .getType()
                : contentType;
    }

    private static ReactiveAdapter adapter(Class<?> type) {
        return ReactiveAdapterRegistry.getSharedInstance().getAdapter(type);
    }

    private static void find(Class<?> type, CacheOperationSource source, List<Use> uses) {
        if (!source.isCandidateClass(type)) {
            return;
        }
        ReflectionUtils.doWithMethods(
                type,
                method -> {
                    Collection<CacheOperation> operations = source.getCacheOperations(method, type);
                    for (CacheOperation operation : operations == null ? List.<CacheOperation>of() : operations) {
                        Type value = operation instanceof CacheEvictOperation ? null : valueType(method, type);
                        boolean needsGuard = value == null
                                ? operation instanceof Purge
                                : !Declarations.of(method, type).tags().isEmpty();
                        operation
                                .getCacheNames()
                                .forEach(cache -> uses.add(new Use(cache, operation, value, needsGuard)));
                    }
                },
                ReflectionUtils.USER_DECLARED_METHODS);
    }
}
