package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.redis.Replies;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.function.Function;

/**
 * What a read came to: an answer, a lease, both (a refresh), or a refusal.
 *
 * @param value the answer, or null for "no such row"
 * @param millis for a refusal, when to ask again; for a value, how long a local copy may be used
 */
public record Read(boolean answered, byte[] value, Lease lease, Reason refusal, long millis) {

    /** Load, with no lease and so no fill. */
    public static final Read UNGUARDED = leased(null);

    /** The value that tells waiters to load for themselves. */
    static final byte[] DISMISSAL = "\u00c1guard: load it yourself".getBytes(StandardCharsets.ISO_8859_1);

    static final Read DOWN = refused(Reason.OUTAGE, 0);

    /** The answer will come through the inbox. */
    static final Read WAIT = refused(Reason.LOADING, 0);

    static Read answer(byte[] value, long millis) {
        return new Read(true, value, null, null, millis);
    }

    static Read leased(Lease lease) {
        return new Read(false, null, lease, null, 0);
    }

    static Read refused(Reason reason, long millis) {
        return new Read(false, null, null, reason, millis);
    }

    /** Parses a reply of {@code GUARD.GET}. {@code leases} gives null for a token that is already in hand. */
    static Read parse(Object reply, Function<String, Lease> leases) {
        if (reply instanceof byte[] bare) {
            return hit(bare, 0);
        }
        List<?> fields = (List<?>) reply;
        String status = Replies.text(fields.get(0));
        return switch (status) {
            case "hit", "stale" -> hit((byte[]) fields.get(1), fields.size() > 2 ? (Long) fields.get(2) : 0);
            case "null" -> answer(null, 0);
            case "miss" -> refused(Reason.LOADING, 0);
            case "wait" -> WAIT;
            case "lease" ->
                Optional.ofNullable(leases.apply(Replies.text(fields.get(1))))
                        .map(Read::leased)
                        .orElse(WAIT);
            case "refresh" ->
                new Read(true, (byte[]) fields.get(1), leases.apply(Replies.text(fields.get(2))), null, 0);
            case "retry" ->
                refused(Reason.valueOf(Replies.text(fields.get(2)).toUpperCase(Locale.ROOT)), (Long) fields.get(1));
            default -> throw new GuardException("The Guard module is newer than this client: it replied " + status);
        };
    }

    private static Read hit(byte[] value, long millis) {
        return Arrays.equals(value, DISMISSAL) ? UNGUARDED : answer(value, millis);
    }

    public boolean isDown() {
        return refusal == Reason.OUTAGE;
    }

    /** Gives back the lease, if there is one. */
    public void abandon() {
        if (lease != null) {
            lease.release();
        }
    }
}
