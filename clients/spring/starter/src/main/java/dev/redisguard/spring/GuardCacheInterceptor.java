package dev.redisguard.spring;

import dev.redisguard.spring.PurgeOperations.Step;
import dev.redisguard.spring.client.Client;
import java.lang.reflect.Method;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvocationContext;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheResolver;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.cache.support.NoOpCache;
import org.springframework.core.MethodClassKey;

/** Spring's interceptor, with each invocation made a {@link Call} that is closed however the invocation ends. */
@SuppressWarnings("serial")
final class GuardCacheInterceptor extends CacheInterceptor {

    private final Map<MethodClassKey, Type> valueTypes = new ConcurrentHashMap<>();
    private final Map<Method, Boolean> reactive = new ConcurrentHashMap<>();
    private final Map<MethodClassKey, TagExpressions> tags = new ConcurrentHashMap<>();
    private final Supplier<GuardCacheManager> guard;
    private final BeanFactory beans;

    GuardCacheInterceptor(CacheInterceptor stock, Supplier<GuardCacheManager> guard, BeanFactory beans) {
        this.guard = guard;
        this.beans = beans;
        setBeanFactory(beans);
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
                Executor loaders = guard.get().contexts().capture();
                return ReactiveCalls.perSubscription(
                        method,
                        () -> newCall().loadingOn(loaders),
                        (call, shape) -> intercept(call, repeatable.invocableClone(), shape));
            }
            Call call = newCall();
            if (!CompletableFuture.class.isAssignableFrom(method.getReturnType())) {
                return call.run(() -> intercept(call, invocation, UnaryOperator.identity()));
            }
            return closeWhenComplete(call.loadingOn(guard.get().contexts().capture()), invocation);
        } catch (CacheOperationInvoker.ThrowableWrapper wrapper) {
            Arrays.stream(wrapper.getSuppressed()).forEach(wrapper.getOriginal()::addSuppressed);
            throw wrapper.getOriginal();
        }
    }

    @Override
    protected Collection<? extends Cache> getCaches(
            CacheOperationInvocationContext<CacheOperation> context, CacheResolver resolver) {
        Step step = Step.of(context.getOperation());
        if (step != null) {
            return standIns(step, context, resolver);
        }
        Collection<? extends Cache> caches = super.getCaches(context, resolver);
        if (context.getOperation() instanceof CacheableOperation read && read.isSync()) {
            Call.current().markSync();
        }
        List<Cache> bound = new ArrayList<>(caches.size());
        for (Cache cache : caches) {
            if (Adoption.undecorated(cache) instanceof GuardCache guarded) {
                bound.add(bind(guarded, context));
            } else if (context.getOperation() instanceof CacheEvictOperation
                    || tagsOf(context).expression() == null) {
                bound.add(cache);
            } else {
                throw GuardCacheManager.notGuarded(cache.getName());
            }
        }
        return bound;
    }

    private Call newCall() {
        return new Call(failure -> guard.get().endings().apply(failure), getErrorHandler(), Transaction.current());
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

    /** What Spring evicts from in one of the {@link PurgeOperations}. */
    private List<Cache> standIns(
            Step step, CacheOperationInvocationContext<CacheOperation> context, CacheResolver resolver) {
        Call call = Call.current();
        Client client = guard.get().client();
        if (CompletableFuture.class.isAssignableFrom(context.getMethod().getReturnType())) {
            call.useWorkers(client.threads().blocking());
        }
        if (step == Step.SEND) {
            call.gatherIn(new Changes(client.invalidations()));
            return List.of(new StandIn("(several)", none -> call.sendGathered()));
        }
        if (context.getOperation().getCacheNames().isEmpty()) {
            call.willWrite(null);
            Writer writer = Writer.ofTags(call, client);
            return List.of(new StandIn(writer.subject().getName(), tags -> writer.purgeTags(tags, step.isSoft())));
        }
        List<Cache> standIns = new ArrayList<>();
        for (Cache cache : super.getCaches(context, resolver)) {
            if (!(Adoption.undecorated(cache) instanceof GuardCache guarded)) {
                throw GuardCacheManager.notGuarded(cache.getName());
            }
            Region region = guarded.region();
            call.willWrite(guarded);
            standIns.add(new StandIn(
                    cache.getName(),
                    start ->
                            region.writer(call).invalidate(region.purging(Tags.text(start, "prefix"), step.isSoft()))));
        }
        return standIns;
    }

    private TagExpressions tagsOf(CacheOperationInvocationContext<CacheOperation> context) {
        Class<?> owner = context.getTarget().getClass();
        return tags.computeIfAbsent(
                new MethodClassKey(context.getMethod(), owner), key -> TagExpressions.of(context.getMethod(), owner));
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
            call.tagging(tagsOf(context).bind(context.getTarget(), context.getArgs(), beans));
        }
        if (CompletableFuture.class.isAssignableFrom(context.getMethod().getReturnType())) {
            call.useWorkers(cache.threads().blocking());
        }
        if (!reads) {
            call.willWrite(cache);
        }
        return new BoundCache(cache, call, type, reads);
    }

    private static final class StandIn extends NoOpCache {

        private final Consumer<Object> eviction;

        StandIn(String name, Consumer<Object> eviction) {
            super(name);
            this.eviction = eviction;
        }

        @Override
        public void evict(Object key) {
            eviction.accept(key);
        }
    }
}
