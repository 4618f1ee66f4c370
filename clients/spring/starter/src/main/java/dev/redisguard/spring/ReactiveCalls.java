package dev.redisguard.spring;

import java.util.function.Function;
import java.util.function.Supplier;
import org.reactivestreams.Publisher;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.transaction.reactive.TransactionContext;
import org.springframework.transaction.reactive.TransactionSynchronization;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** Calls of methods that return Reactor's types. This class is loaded only for those. */
final class ReactiveCalls {

    private ReactiveCalls() {}

    /** Spring reads the cache as soon as a publisher is made, which would take a lease for nobody. */
    static Object perSubscription(Class<?> returnType, Supplier<Call> calls, Function<Call, Object> invocation) {
        Flux<Object> deferred = Flux.deferContextual(context -> {
            Call call = calls.get();
            if (context.hasKey(TransactionContext.class)) {
                joinTransaction(call, new TransactionSynchronizationManager(context.get(TransactionContext.class)));
            }
            return Flux.defer(() -> (Publisher<?>) call.enter(() -> invocation.apply(call)))
                    .map(Object.class::cast)
                    .onErrorMap(ThrowableWrapper.class, Throwable::getCause)
                    .doOnError(call::closeAfter)
                    .doFinally(signal -> call.close(null));
        });
        return returnType == Mono.class ? deferred.singleOrEmpty() : deferred;
    }

    /** The age of a reactive transaction is unknown, so it stores nothing. It evicts at once, and again at its end. */
    private static void joinTransaction(Call call, TransactionSynchronizationManager transaction) {
        if (!transaction.isActualTransactionActive()) {
            return;
        }
        call.distrustResult();
        call.onInvalidation(invalidation -> transaction.registerSynchronization(new TransactionSynchronization() {
            @Override
            public Mono<Void> afterCompletion(int status) {
                return Mono.<Void>fromRunnable(invalidation).subscribeOn(Schedulers.boundedElastic());
            }
        }));
    }
}
