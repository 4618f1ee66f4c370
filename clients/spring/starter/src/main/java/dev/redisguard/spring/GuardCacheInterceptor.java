package dev.redisguard.spring;

import dev.redisguard.spring.GuardOperations.LateEviction;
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
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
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
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.core.MethodClassKey;
import org.springframework.expression.spel.support.StandardEvaluationContext;

/** Spring's interceptor, with each invocation made a {@link Call} that is closed however the invocation ends. */
@SuppressWarnings("serial")
final class GuardCacheInterceptor extends CacheInterceptor {

    private final Map<MethodClassKey, Type> valueTypes = new ConcurrentHashMap<>();
    private final Map<Method, Boolean> reactive = new ConcurrentHashMap<>();
    private final Map<MethodClassKey, Declarations> declarations = new ConcurrentHashMap<>();
    private final Supplier<GuardCacheManager> guard;
    private final StandardEvaluationContext expressions = new StandardEvaluationContext();

    GuardCacheInterceptor(CacheInterceptor stock, Supplier<GuardCacheManager> guard, BeanFactory beans) {
        this.guard = guard;
        expressions.setBeanResolver(new BeanFactoryResolver(beans));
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
            Evaluation evaluation = evaluationOf(invocation);
            if (invocation instanceof ProxyMethodInvocation repeatable
                    && reactive.computeIfAbsent(method, CachedMethods::isReactive)) {
                evaluation.begin();
                Executor loaders = guard.get().contexts().capture();
                return ReactiveCalls.perSubscription(
                        method,
                        () -> newCall(evaluation).loadingOn(loaders),
                        (call, shape) -> intercept(call, repeatable.invocableClone(), shape));
            }
            Call call = newCall(evaluation);
            if (!CompletableFuture.class.isAssignableFrom(method.getReturnType())) {
                return call.run(() -> thenWrite(call, interceptHere(call, invocation, UnaryOperator.identity())));
            }
            evaluation.begin();
            return closeWhenComplete(call.loadingOn(guard.get().contexts().capture()), invocation);
        } catch (CacheOperationInvoker.ThrowableWrapper wrapper) {
            Arrays.stream(wrapper.getSuppressed()).forEach(wrapper.getOriginal()::addSuppressed);
            throw wrapper.getOriginal();
        }
    }

    @Override
    protected CacheOperationContext getOperationContext(
            CacheOperation operation, Method method, Object[] args, Object target, Class<?> targetClass) {
        return operation instanceof LateEviction || operation instanceof CachePutOperation
                ? new WriteContext(getCacheOperationMetadata(operation, method, targetClass), args, target)
                : super.getOperationContext(operation, method, args, target, targetClass);
    }

    @Override
    protected Collection<? extends Cache> getCaches(
            CacheOperationInvocationContext<CacheOperation> context, CacheResolver resolver) {
        if (context.getOperation() instanceof Purge purge) {
            plan(purge, purge.getCacheNames().isEmpty() ? List.of() : super.getCaches(context, resolver));
            return List.of();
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
                    || !Call.current().evaluation().hasTags()) {
                bound.add(cache);
            } else {
                throw GuardCacheManager.notGuarded(cache.getName());
            }
        }
        return bound;
    }

    private Evaluation evaluationOf(MethodInvocation invocation) {
        Method method = invocation.getMethod();
        Object target = invocation.getThis();
        Class<?> owner = AopProxyUtils.ultimateTargetClass(target);
        return new Evaluation(
                declarations.computeIfAbsent(new MethodClassKey(method, owner), key -> Declarations.of(method, owner)),
                new Evaluation.Root(method, method.getName(), target, owner, invocation.getArguments()),
                expressions);
    }

    private Call newCall(Evaluation evaluation) {
        return new Call(failure -> guard.get().endings().apply(failure), getErrorHandler(), Transaction.current())
                .evaluating(evaluation);
    }

    /** On the caller's own thread, which may block. */
    private Object interceptHere(Call call, MethodInvocation invocation, UnaryOperator<Object> shape) {
        try {
            return intercept(call, invocation, shape);
        } catch (RuntimeException | Error failure) {
            call.lateWrites.afterFailure(List.of(), false);
            throw failure;
        }
    }

    /** A result may come later though the method's return type does not say so. */
    private Object thenWrite(Call call, Object result) {
        if (call.lateWrites.isEmpty() || !CachedMethods.comesLater(result)) {
            call.lateWrites.afterReturn(result);
            return result;
        }
        call.loadingOn(guard.get().contexts().capture());
        return result instanceof CompletableFuture<?> later
                ? call.lateWrites.after(later)
                : ReactiveWrites.after(call, result);
    }

    private Object intercept(Call call, MethodInvocation invocation, UnaryOperator<Object> shape) {
        CacheOperationInvoker invoker = () -> call.load(() -> {
            call.evaluation().begin();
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
            result = (CompletableFuture<?>) call.enter(() -> interceptHere(
                    call,
                    invocation,
                    own -> own instanceof CompletableFuture<?> later && !call.isSync() ? call.onWorker(later) : own));
            if (result == null) {
                call.lateWrites.afterReturn(null);
            } else {
                result = call.lateWrites.after(result);
            }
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

    private void plan(Purge purge, Collection<? extends Cache> caches) {
        Call call = Call.current();
        List<Region> regions = new ArrayList<>();
        for (Cache cache : caches) {
            if (!(Adoption.undecorated(cache) instanceof GuardCache guarded)) {
                throw GuardCacheManager.notGuarded(cache.getName());
            }
            regions.add(guarded.region());
            call.willWrite(guarded);
        }
        if (purge.hasTags()) {
            call.willWrite(null);
        }
        call.lateWrites.add(
                call.evaluation().purge(purge.index), regions, guard.get().client());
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
            call.tagging(call.evaluation().tags(puts));
        }
        if (CompletableFuture.class.isAssignableFrom(context.getMethod().getReturnType())) {
            call.useWorkers(cache.threads().blocking());
        }
        if (!reads) {
            call.willWrite(cache);
        }
        return new BoundCache(cache, call, type, reads);
    }

    /** Hands its eviction to the call. */
    private final class WriteContext extends CacheOperationContext {

        WriteContext(CacheOperationMetadata metadata, Object[] args, Object target) {
            super(metadata, args, target);
            Eviction eviction = new Eviction(
                    getOperation(), getCaches(), this::isConditionPassing, this::generateKey, getErrorHandler());
            Call.current().lateWrites.add(eviction, guard.get().client());
        }
    }
}
