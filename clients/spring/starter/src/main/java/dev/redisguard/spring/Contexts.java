package dev.redisguard.spring;

import io.micrometer.context.ContextRegistry;
import io.micrometer.context.ContextSnapshotFactory;
import io.micrometer.context.integration.Slf4jThreadLocalAccessor;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.context.i18n.LocaleContext;
import org.springframework.context.i18n.LocaleContextHolder;
import org.springframework.context.i18n.SimpleTimeZoneAwareLocaleContext;
import org.springframework.context.i18n.TimeZoneAwareLocaleContext;
import org.springframework.core.task.TaskDecorator;
import org.springframework.util.ClassUtils;
import org.springframework.util.function.SingletonSupplier;

/**
 * Carries a caller's context to the thread that loads for it: its locale, the log's MDC, what is registered with
 * Micrometer's context propagation, as the security context and the trace are, and what the {@link TaskDecorator} beans
 * carry.
 */
final class Contexts {

    private static final Log LOG = LogFactory.getLog(Contexts.class);

    /** A decorator takes the context when it is given its task, which is before we know of any. */
    private static final ThreadLocal<Runnable> TASK = new ThreadLocal<>();

    private final Executor workers;
    private final Supplier<List<TaskDecorator>> decorators;
    private final ContextSnapshotFactory registered =
            ContextSnapshotFactory.builder().build();
    private final ContextSnapshotFactory builtIn;

    Contexts(BeanFactory beans, Executor workers) {
        this.workers = workers;
        decorators = SingletonSupplier.of(
                () -> beans.getBeanProvider(TaskDecorator.class).orderedStream().toList());
        ContextRegistry registry = new ContextRegistry()
                .registerThreadLocalAccessor(
                        "locale",
                        Contexts::locale,
                        LocaleContextHolder::setLocaleContext,
                        LocaleContextHolder::resetLocaleContext);
        if (ClassUtils.isPresent("org.slf4j.MDC", Contexts.class.getClassLoader())) {
            registry.registerThreadLocalAccessor(new Slf4jThreadLocalAccessor());
        }
        builtIn = ContextSnapshotFactory.builder().contextRegistry(registry).build();
    }

    /** Runs tasks on threads that may block, with the context that this thread has now. */
    Executor capture() {
        Runnable current = builtIn.captureAll().wrap(registered.captureAll().wrap((Runnable) Contexts::runTask));
        for (TaskDecorator decorator : decorators.get()) {
            try {
                current = decorator.decorate(current);
            } catch (RuntimeException nothingToCarry) {
                // It was written for @Async, and may insist on a web request.
                LOG.debug("Passing over a TaskDecorator", nothingToCarry);
            }
        }
        Runnable inContext = current;
        return task -> workers.execute(() -> {
            TASK.set(task);
            try {
                inContext.run();
            } finally {
                // A caller waits for the task, even if a decorator has failed before running it.
                runTask();
            }
        });
    }

    private static void runTask() {
        Runnable task = TASK.get();
        TASK.remove();
        if (task != null) {
            task.run();
        }
    }

    /** A web request's own context looks into the request, which may be over by the time of the load. */
    private static LocaleContext locale() {
        LocaleContext own = LocaleContextHolder.getLocaleContext();
        return own == null
                ? null
                : new SimpleTimeZoneAwareLocaleContext(
                        own.getLocale(), own instanceof TimeZoneAwareLocaleContext zoned ? zoned.getTimeZone() : null);
    }
}
