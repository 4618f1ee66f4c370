package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.util.concurrent.CancellationException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiFunction;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.transaction.reactive.TransactionContext;
import org.springframework.transaction.reactive.TransactionSynchronization;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.SignalType;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.util.context.Context;

/** Calls of methods that return a reactive type or suspend. This class is loaded only for those. */
final class ReactiveCalls {

    private static final ReactiveAdapterRegistry ADAPTERS = ReactiveAdapterRegistry.getSharedInstance();

    private ReactiveCalls() {}

    /**
     * Spring reads the cache as soon as a publisher is made, which would take a lease for nobody.
     *
     * @param invocation runs Spring's interceptor, and passes the method's own result through the given function
     */
    static Object perSubscription(
            Method method, Supplier<Call> calls, BiFunction<Call, UnaryOperator<Object>, Object> invocation) {
        Call caller = Call.current();
        Thread callers = Thread.currentThread();
        Flux<Object> deferred = Flux.deferContextual(context -> {
            Call parent = context.getOrDefault(Call.class, caller);
            Call call = parent == null ? calls.get() : parent.enter(calls);
            if (context.hasKey(TransactionContext.class)) {
                joinTransaction(call, new TransactionSynchronizationManager(context.get(TransactionContext.class)));
            }
            Subscription subscription = new Subscription(call, method);
            Flux<Object> result = Flux.defer(() -> subscription.begin(invocation));
            // Keys and prefixes may depend on the caller's context, which another subscribing thread lacks.
            boolean stays = Thread.currentThread() == callers || call.transaction != null;
            return (stays ? result : result.subscribeOn(subscription.scheduler, false))
                    .onErrorMap(ThrowableWrapper.class, Throwable::getCause)
                    .doOnError(call::closeAfter)
                    .doFinally(subscription::leave);
        });
        ReactiveAdapter declared = adapter(method);
        return declared.fromPublisher(declared.isMultiValue() ? deferred : deferred.singleOrEmpty());
    }

    /** A hit of a suspending function is a plain value. */
    private static Flux<Object> publisher(Object result) {
        ReactiveAdapter adapter = result == null ? null : ADAPTERS.getAdapter(result.getClass());
        return Flux.from(adapter == null ? Mono.justOrEmpty(result) : adapter.toPublisher(result));
    }

    private static ReactiveAdapter adapter(Method method) {
        ReactiveAdapter declared = ADAPTERS.getAdapter(method.getReturnType());
        return declared != null ? declared : ADAPTERS.getAdapter(Mono.class);
    }

    /** The age of a reactive transaction is unknown, so it stores nothing. It evicts at once, and again at its end. */
    private static void joinTransaction(Call call, TransactionSynchronizationManager transaction) {
        if (!transaction.isActualTransactionActive()) {
            return;
        }
        call.distrustResult();
        call.onInvalidation(invalidation -> {
            try {
                transaction.registerSynchronization(new TransactionSynchronization() {
                    @Override
                    public Mono<Void> afterCompletion(int status) {
                        return Mono.<Void>fromRunnable(invalidation).subscribeOn(Schedulers.boundedElastic());
                    }
                });
            } catch (IllegalStateException alreadyOver) {
                // It was cancelled along with the call, so once is enough.
            }
        });
    }

    /** One subscriber's call. Spring goes on collecting a Flux after its subscriber has left, so both must end. */
    private static final class Subscription {

        private final Call call;
        private final boolean isMultiValue;
        private final Scheduler scheduler;
        private final ReactiveWrites writes;
        private final AtomicInteger parties = new AtomicInteger(1);
        private volatile Lookup awaited;

        Subscription(Call call, Method method) {
            this.call = call;
            isMultiValue = adapter(method).isMultiValue();
            scheduler = Schedulers.fromExecutor(call.loaders());
            writes = new ReactiveWrites(call, isMultiValue);
            // Spring reads the cache for a suspending function as for a plain one, on a thread that others need.
            if (KotlinDetector.isSuspendingFunction(method)) {
                call.handOverWaits(lookup -> awaited = lookup);
            }
        }

        Flux<Object> begin(BiFunction<Call, UnaryOperator<Object>, Object> invocation) {
            try {
                return writes.after(publisher(call.enter(() -> invocation.apply(call, this::shape))));
            } catch (RuntimeException failure) {
                return writes.after(Flux.error(failure));
            }
        }

        /**
         * Spring takes any reactive result for a Mono or a Flux, except under {@code sync = true}. And it writes on the
         * thread that ends the method, which may be an event loop.
         */
        Object shape(Object result) {
            if (result == null || call.isSync()) {
                return result instanceof Mono<?> one
                        ? one.contextWrite(this::within)
                        : result instanceof Flux<?> many ? many.contextWrite(this::within) : result;
            }
            call.handOverWaits(null);
            Flux<Object> items = awaited == null ? loaded(result) : afterWaiting(result);
            return isMultiValue
                    ? items.doOnSubscribe(collecting -> parties.incrementAndGet())
                            .doAfterTerminate(writes::methodEnded)
                            .doFinally(this::leave)
                    : items.singleOrEmpty();
        }

        private Flux<Object> loaded(Object result) {
            Flux<Object> items = publisher(result).contextWrite(this::within);
            // Hidden, or Reactor would move the work of the method itself to the other thread, away from its context.
            return call.hasWorkLeft() ? items.hide().publishOn(scheduler) : items;
        }

        /** Lets the cached methods that the result subscribes to know whose loader they are in. */
        private Context within(Context context) {
            return context.put(Call.class, call);
        }

        /** The function has not begun, and does only if the wait ends in a lease. */
        private Flux<Object> afterWaiting(Object result) {
            return Mono.fromFuture(awaited::getAsync)
                    .singleOptional()
                    .flatMapMany(
                            hit -> hit.isPresent() ? Mono.justOrEmpty(hit.get().get()) : loaded(result));
        }

        void leave(SignalType signal) {
            if (parties.decrementAndGet() == 0) {
                call.close(signal == SignalType.ON_COMPLETE ? null : new CancellationException());
            }
        }
    }
}
