package dev.redisguard.spring;

import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.function.Function;
import org.springframework.util.PatternMatchUtils;

/** Says what an exception from a loader means for the key's other callers. */
record Endings(List<String> failures, List<String> ignored) implements Function<Throwable, Endings.Ending> {

    /** A chain of causes may be a ring. */
    private static final int MAX_CAUSES = 20;

    /** How a load ended without a fill. */
    enum Ending {
        /** With this caller's answer, such as "not found". The next caller loads. */
        ANSWER,
        /** The origin failed. The key rests, and the breaker takes note. */
        FAILURE,
        /** It was cut short, and says nothing. The next caller loads. */
        ABANDONED
    }

    /** The outermost exception that is known decides, so that a failure is found under the application's wrapper. */
    @Override
    public Ending apply(Throwable thrown) {
        Throwable cause = thrown;
        for (int depth = 0; cause != null && depth < MAX_CAUSES; depth++, cause = cause.getCause()) {
            if (isInterruption(cause)) {
                return Ending.ABANDONED;
            }
            if (matches(ignored, cause)) {
                return Ending.ANSWER;
            }
            if (matches(failures, cause)) {
                return Ending.FAILURE;
            }
        }
        return Ending.ANSWER;
    }

    private static boolean isInterruption(Throwable failure) {
        return failure instanceof Error
                || failure instanceof GuardException
                || failure instanceof CancellationException
                || failure instanceof InterruptedException
                || Thread.currentThread().isInterrupted();
    }

    private static boolean matches(List<String> patterns, Throwable failure) {
        for (Class<?> type = failure.getClass(); type != null; type = type.getSuperclass()) {
            if (PatternMatchUtils.simpleMatch(patterns.toArray(String[]::new), type.getName())) {
                return true;
            }
        }
        return false;
    }
}
