package dev.redisguard.spring;

/** A failure of the cache, as opposed to one of the method that it caches. */
public class GuardException extends RuntimeException {

    private static final long serialVersionUID = 1L;

    public GuardException(String message) {
        super(message);
    }

    public GuardException(String message, Throwable cause) {
        super(message, cause);
    }
}
