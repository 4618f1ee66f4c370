package dev.redisguard.spring;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Schedulers;

/** Sends a call's {@link LateWrites} when one subscription to its result ends. */
final class ReactiveWrites {

    private final Call call;
    private final boolean isMany;
    private final List<Object> items = Collections.synchronizedList(new ArrayList<>());
    private final AtomicBoolean ended = new AtomicBoolean();
    private volatile boolean cancelled;
    private volatile Thread emitter;

    ReactiveWrites(Call call, boolean isMany) {
        this.call = call;
        this.isMany = isMany;
    }

    /** For a reactive result that its method does not declare. */
    static Object after(Call call, Object result) {
        ReactiveAdapter adapter = ReactiveAdapterRegistry.getSharedInstance().getAdapter(result.getClass());
        Flux<Object> written = Flux.defer(
                () -> new ReactiveWrites(call, adapter.isMultiValue()).after(Flux.from(adapter.toPublisher(result))));
        return adapter.fromPublisher(adapter.isMultiValue() ? written : written.singleOrEmpty());
    }

    Flux<Object> after(Flux<Object> result) {
        if (call.lateWrites.isEmpty()) {
            return result;
        }
        return (call.lateWrites.usesResult() ? result.doOnNext(items::add) : result)
                .hide()
                .publishOn(Schedulers.fromExecutor(call.loaders()))
                .hide()
                .doOnNext(item -> emitter = Thread.currentThread())
                .doOnTerminate(() -> ended.set(true))
                .doOnError(failure -> fail())
                .doOnComplete(this::succeed)
                .doOnCancel(this::cancel);
    }

    /** The method has run to its end, which for a Flux that is put may be after its subscriber has left. */
    void methodEnded() {
        if (cancelled) {
            call.loaders().execute(this::fail);
        }
    }

    private void succeed() {
        if (isMany) {
            call.lateWrites.afterSuccess(List.copyOf(items), true);
        } else {
            call.lateWrites.afterReturn(items.isEmpty() ? null : items.get(0));
        }
    }

    private void fail() {
        call.lateWrites.afterFailure(List.copyOf(items), isMany);
    }

    /** Only our own thread may block. On it, a subscriber that takes a few items finds the caches up to date. */
    private void cancel() {
        if (ended.compareAndSet(false, true)) {
            cancelled = true;
            if (Thread.currentThread() == emitter) {
                fail();
            } else {
                call.loaders().execute(this::fail);
            }
        }
    }
}
