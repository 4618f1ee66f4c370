package dev.redisguard.spring;

import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletionException;
import java.util.function.Predicate;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.util.PatternMatchUtils;

/**
 * Tells a failure of the origin, after which the key rests and the breaker takes note, from an exception that is only
 * this caller's answer, such as "not found".
 */
record OriginFailures(List<String> ignored) implements Predicate<Throwable> {

    @Override
    public boolean test(Throwable thrown) {
        Throwable failure = thrown;
        while (isWrapper(failure) && failure.getCause() != null) {
            failure = failure.getCause();
        }
        if (failure instanceof Error
                || failure instanceof GuardException
                || failure instanceof CancellationException
                || failure instanceof InterruptedException
                || Thread.currentThread().isInterrupted()) {
            return false;
        }
        for (Class<?> type = failure.getClass(); type != null; type = type.getSuperclass()) {
            if (PatternMatchUtils.simpleMatch(ignored.toArray(String[]::new), type.getName())) {
                return false;
            }
        }
        return true;
    }

    private static boolean isWrapper(Throwable failure) {
        return failure instanceof CompletionException
                || failure instanceof Cache.ValueRetrievalException
                || failure instanceof ThrowableWrapper;
    }
}
