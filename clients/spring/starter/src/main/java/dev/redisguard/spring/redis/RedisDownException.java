package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.net.SocketTimeoutException;
import java.util.concurrent.TimeoutException;

/** Redis did not answer, or cannot serve for now. Asking again later may work. */
public final class RedisDownException extends GuardException {

    private static final long serialVersionUID = 1L;

    public RedisDownException(String message, Throwable cause) {
        super(message, cause);
    }

    /** Whether the server is alive, and turns writes away. */
    public boolean isRefusal() {
        return new ErrorReply(getMessage()).refusesWrites();
    }

    boolean isTimeout() {
        for (Throwable cause = getCause(); cause != null; cause = cause.getCause()) {
            if (cause instanceof TimeoutException || cause instanceof SocketTimeoutException) {
                return true;
            }
        }
        return false;
    }
}
