package dev.redisguard.spring;

import dev.redisguard.spring.Endings.Ending;
import dev.redisguard.spring.client.Writes;
import java.lang.reflect.Method;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.MethodClassKey;

/** Spring's interceptor, with each invocation made a {@link Call} that is closed however the invocation ends. */
@SuppressWarnings("serial")
final class GuardCacheInterceptor extends CacheInterceptor {

    private final Map<MethodClassKey, Type> valueTypes = new ConcurrentHashMap<>();
    private final Map<Method, Boolean> reactive = new ConcurrentHashMap<>();
    private final Function<Throwable, Ending> endings;

    GuardCacheInterceptor(CacheInterceptor stock, Function<Throwable, Ending> endings) {
        this.endings = endings;
        setCacheOperationSource(stock.getCacheOperationSource());
        configure(
                () -> new StrictErrorHandler(stock.getErrorHandler()),
                stock::getKeyGenerator,
                stock::getCacheResolver,
                null);
    }

    @Override
    public Object invoke(MethodInvocation invocation) throws Throwable {
        try {
            Method method = invocation.getMethod();
            if (invocation instanceof ProxyMethodInvocation repeatable
                    && reactive.computeIfAbsent(method, CachedMethods::isReactive)) {
                return ReactiveCalls.perSubscription(
                        method, this::newCall, (call, shape) -> intercept(call, repeatable.invocableClone(), shape));
            }
            Call call = newCall();
            if (!CompletableFuture.class.isAssignableFrom(method.getReturnType())) {
                return call.run(() -> intercept(call, invocation, UnaryOperator.identity()));
            }
            return closeWhenComplete(call, invocation);
        } catch (CacheOperationInvoker.ThrowableWrapper wrapper) {
            Arrays.stream(wrapper.getSuppressed()).forEach(wrapper.getOriginal()::addSuppressed);
            throw wrapper.getOriginal();
        }
    }

    @Override
    protected Collection<? extends Cache> getCaches(
            CacheOperationInvocationContext<CacheOperation> context, CacheResolver resolver) {
        Collection<? extends Cache> caches = super.getCaches(context, resolver);
        if (context.getOperation() instanceof CacheableOperation read && read.isSync()) {
            Call.current().markSync();
        }
        List<Cache> bound = new ArrayList<>(caches.size());
        for (Cache cache : caches) {
            bound.add(Adoption.undecorated(cache) instanceof GuardCache guarded ? bind(guarded, context) : cache);
        }
        return bound;
    }

    private Call newCall() {
        return new Call(endings, getErrorHandler(), Transaction.current());
    }

    private Object intercept(Call call, MethodInvocation invocation, UnaryOperator<Object> shape) {
        CacheOperationInvoker invoker = () -> call.load(() -> {
            try {
                return shape.apply(invocation.proceed());
            } catch (Throwable failure) {
                throw new CacheOperationInvoker.ThrowableWrapper(failure);
            }
        });
        return execute(invoker, invocation.getThis(), invocation.getMethod(), invocation.getArguments());
    }

    private Object closeWhenComplete(Call call, MethodInvocation invocation) {
        CompletableFuture<?> result;
        try {
            result = (CompletableFuture<?>) call.enter(() -> intercept(
                    call,
                    invocation,
                    own -> own instanceof CompletableFuture<?> later && !call.isSync() ? call.onWorker(later) : own));
        } catch (RuntimeException | Error failure) {
            call.closeAfter(failure);
            throw failure;
        }
        if (result == null) {
            call.close(null);
        } else {
            result.whenComplete((value, failure) -> call.close(failure));
        }
        return result;
    }

    private Cache bind(GuardCache cache, CacheOperationInvocationContext<CacheOperation> context) {
        Call call = Call.current();
        CacheOperation operation = context.getOperation();
        boolean reads = operation instanceof CacheableOperation;
        boolean puts = operation instanceof CachePutOperation;
        Type type = null;
        if (reads || puts) {
            Class<?> owner = context.getTarget().getClass();
            Method method = context.getMethod();
            type = valueTypes.computeIfAbsent(
                    new MethodClassKey(method, owner), key -> CachedMethods.valueType(method, owner));
            cache.values().expect(type);
        }
        if (CompletableFuture.class.isAssignableFrom(context.getMethod().getReturnType())) {
            call.useWorkers(cache.threads().blocking());
        }
        if (!reads) {
            call.willWrite(cache, puts ? cache.keyspace().writes().ticket() : Writes.NO_TICKET);
        }
        return new BoundCache(cache, call, type, reads);
    }
}
