package dev.redisguard.spring.client;

/**
 * What to invalidate.
 *
 * @param soft whether values stay usable for their stale window
 * @param scope a prefix of every key that is concerned, to purge instead when there is too much to remember
 */
public record Invalidation(Kind kind, String subject, boolean soft, String scope) {

    /** What the subject is. A tag is as the application gave it. */
    public enum Kind {
        KEY,
        TAG,
        PREFIX
    }

    public boolean isPurge() {
        return kind != Kind.KEY;
    }

    /** Nobody but the server knows an entry's tags. */
    public boolean mayCover(String key) {
        return kind == Kind.TAG || (kind == Kind.KEY ? key.equals(subject) : key.startsWith(subject));
    }

    Invalidation widened() {
        return new Invalidation(Kind.PREFIX, scope, false, scope);
    }

    /** Invalidations of one key are the same, whichever cache they came through. */
    Object identity() {
        return kind == Kind.KEY && !soft ? subject : this;
    }
}
