package dev.redisguard.spring;

/** There is no value yet, and this caller may not load it. Degrade, or answer 503: do not go to the origin. */
public final class GuardUnavailableException extends GuardException {

    private static final long serialVersionUID = 1L;

    /** Why there is no value. */
    public enum Reason {
        LOADING("another caller is still loading it"),
        FAILED("its last load failed"),
        LIMIT("the origin's budget is used up"),
        BREAKER("the origin's breaker is open"),
        OUTAGE("Redis is down and guard.outage-max-loads is reached"),
        INTERRUPTED("the thread was interrupted while it waited");

        private final String description;

        Reason(String description) {
            this.description = description;
        }
    }

    private final Reason reason;

    public GuardUnavailableException(String cache, Reason reason) {
        super("An entry of cache '" + cache + "' is unavailable: " + reason.description);
        this.reason = reason;
    }

    public Reason getReason() {
        return reason;
    }
}
