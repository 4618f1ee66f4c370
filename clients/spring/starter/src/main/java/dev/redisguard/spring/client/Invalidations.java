package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.client.Invalidation.Kind;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Redis;
import dev.redisguard.spring.redis.RedisDownException;
import dev.redisguard.spring.redis.Replies;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashSet;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/**
 * Sends invalidations. One that an outage defeats throws, and is retried until Redis acknowledges it. The last minute's
 * are sent again to a primary's successor, which may never have had them.
 */
public final class Invalidations {

    private static final Log LOG = LogFactory.getLog(Invalidations.class);
    private static final Duration RETRY_INTERVAL = Duration.ofMillis(100);
    private static final int MAX_KEYS = 100_000;
    private static final int MAX_PURGES = 10_000;
    private static final int MAX_PREFIX_BYTES = 1024;

    private final Client client;
    private final Redis redis;
    private final Backlog keys = new Backlog(MAX_KEYS);
    private final Backlog purges = new Backlog(MAX_PURGES);
    private final Backlog recent = new Backlog(MAX_KEYS);

    /** When each primary last missed a purge. */
    private final Map<Node, Long> behind = new ConcurrentHashMap<>();

    Invalidations(Client client) {
        this.client = client;
        redis = client.redis;
        client.threads.repeat(RETRY_INTERVAL, this::retry);
    }

    /** Tries them all, whichever fail. */
    public void send(Collection<Invalidation> batch) {
        List<GuardException> failures = new ArrayList<>(0);
        batch.forEach(this::remember);
        // Entries may be rebuilt from a key that is still owed, so a purge must follow that again.
        if (!keys.isEmpty()) {
            batch.stream().filter(Invalidation::isPurge).forEach(purges::add);
        }
        deliver(batch, failures);
        if (anyMayPass(failures)) {
            throw new GuardException("Redis did not acknowledge an invalidation. It will be retried.", failures.get(0));
        }
        if (!failures.isEmpty()) {
            throw failures.get(0);
        }
    }

    public Invalidation ofTag(String tag, boolean soft) {
        return new Invalidation(Kind.TAG, tag, soft, client.keyPrefix);
    }

    /** Those that Redis has yet to acknowledge. */
    public Stream<Invalidation> pending() {
        return Stream.concat(keys.stream(), purges.stream());
    }

    /** Whether what Redis holds under a key may be old. */
    boolean isPending(String key) {
        return purges.isEmpty() ? keys.hasKey(key) : !pendingAmong(List.of(key)).isEmpty();
    }

    /** As {@link #isPending}, in one round trip. While a tag is owed, only the server knows which entries have any. */
    Set<String> pendingAmong(Collection<String> candidates) {
        Set<String> pending = new HashSet<>();
        List<String> doubtful = new ArrayList<>(0);
        for (String key : candidates) {
            if (keys.hasKey(key) || isOwedPurge(Kind.PREFIX, key)) {
                pending.add(key);
            } else if (isOwedPurge(Kind.TAG, key)) {
                doubtful.add(key);
            }
        }
        if (!doubtful.isEmpty()) {
            Iterator<Object> explanations = redis.callAll(doubtful.stream()
                            .map(key -> Command.on("GUARD.EXPLAIN", key))
                            .toList())
                    .iterator();
            for (String key : doubtful) {
                if (mayHaveTags(Replies.map(explanations.next()))) {
                    pending.add(key);
                }
            }
        }
        return pending;
    }

    void remember(Invalidation invalidation) {
        recent.add(invalidation);
    }

    void forgetMinuteBefore(long time) {
        recent.forgetBefore(time - TimeUnit.MINUTES.toNanos(1));
    }

    void replayOn(Node successor) {
        for (Invalidation each : recent.all()) {
            if (each.isPurge()) {
                purges.add(each);
                behind.put(successor, System.nanoTime());
            } else if (redis.owner(each.subject()) == successor) {
                oweKey(each);
            }
        }
    }

    void close() {
        if (pending().count() > 0) {
            LOG.error("Stopping with " + pending().count() + " invalidations that Redis never acknowledged."
                    + " The caches may serve old values until they expire or are cleared.");
        }
    }

    private boolean isOwedPurge(Kind kind, String key) {
        Node owner = purges.isEmpty() ? null : redis.owner(key);
        return owner != null
                && behind.containsKey(owner)
                && purges.stream().anyMatch(each -> each.kind() == kind && each.mayCover(key));
    }

    /** Keys go first, or a list might be rebuilt from the old rows that they hold. */
    private void deliver(Collection<Invalidation> batch, List<GuardException> failures) {
        delete(batch, false, failures);
        delete(batch, true, failures);
        List<Invalidation> wide = batch.stream().filter(Invalidation::isPurge).toList();
        if (!wide.isEmpty()) {
            List<Node> primaries = redis.everyPrimary(failures::add);
            primaries.forEach(primary -> purge(primary, wide, failures));
            // A page on one node may meanwhile have been built from an old list on another.
            if (primaries.size() > 1 && failures.isEmpty()) {
                primaries.forEach(primary -> purge(primary, wide, failures));
            }
            if (anyMayPass(failures)) {
                wide.forEach(purges::add);
            }
        }
        client.localTiers.forEach(tier -> batch.forEach(tier::drop));
    }

    private void delete(Collection<Invalidation> batch, boolean soft, List<GuardException> failures) {
        List<Invalidation> chosen = batch.stream()
                .filter(each -> !each.isPurge() && each.soft() == soft)
                .toList();
        String name = soft ? "GUARD.SOFTDEL" : "GUARD.DEL";
        redis.callGrouped(
                chosen,
                Invalidation::subject,
                names -> Command.near(names[0], name).with(names),
                (group, reply) -> {
                    if (reply instanceof GuardException failure) {
                        failures.add(failure);
                    }
                    if (reply instanceof RedisDownException) {
                        group.forEach(this::oweKey);
                    }
                });
    }

    private void purge(Node primary, List<Invalidation> wide, List<GuardException> failures) {
        for (Command command : commands(wide)) {
            try {
                primary.call(command);
            } catch (RedisDownException failure) {
                failures.add(failure);
                wide.forEach(purges::add);
                behind.put(primary, System.nanoTime());
                return;
            } catch (GuardException forGood) {
                failures.add(forGood);
            }
        }
    }

    private List<Command> commands(List<Invalidation> wide) {
        List<Command> commands = new ArrayList<>();
        for (boolean soft : List.of(true, false)) {
            Object[] manner = soft ? new Object[] {"SOFT"} : new Object[0];
            List<String> tags = new ArrayList<>();
            for (Invalidation each : wide) {
                if (each.soft() == soft && each.kind() == Kind.TAG) {
                    tags.add(each.subject());
                } else if (each.soft() == soft) {
                    commands.add(Command.of("GUARD.PURGE", "PREFIX", cut(each.subject()))
                            .with(manner));
                }
            }
            for (List<String> some : Redis.groups(tags, tag -> null, MAX_PURGES)) {
                commands.add(client.withTags(Command.of("GUARD.PURGE"), some).with(manner));
            }
        }
        return commands;
    }

    private void oweKey(Invalidation key) {
        if (keys.hasRoomFor(key)) {
            keys.add(key);
        } else {
            purges.add(key.widened());
            redis.primaries().forEach(primary -> behind.put(primary, System.nanoTime()));
        }
    }

    /** While a primary is behind, only that one is asked. Then all are, for what they have built from its entries. */
    private void retry() {
        long began = System.nanoTime();
        List<GuardException> failures = new ArrayList<>(0);
        List<Invalidation> due = keys.all();
        List<Invalidation> wide = purges.all();
        List<Invalidation> reachable =
                due.stream().filter(key -> isUp(redis.owner(key.subject()))).toList();
        deliver(reachable, failures);
        keys.settle(reachable, began);
        for (Node primary : redis.primaries()) {
            if (behind.containsKey(primary)) {
                purge(primary, wide, failures);
                behind.computeIfPresent(primary, (same, missed) -> missed - began < 0 ? null : missed);
            }
        }
        if (!anyMayPass(failures)
                && reachable.size() == due.size()
                && redis.primaries().stream().allMatch(Node::isUp)) {
            deliver(wide, failures);
            purges.settle(wide, began);
        }
        failures.stream()
                .filter(failure -> !(failure instanceof RedisDownException))
                .findFirst()
                .ifPresent(failure -> LOG.error("Giving up an invalidation: " + failure.getMessage()));
    }

    /** A load that is under way may bring some, and a failure explains nothing. */
    private static boolean mayHaveTags(Map<String, Object> explanation) {
        return !Long.valueOf(0).equals(explanation.get("tags"))
                || "placeholder".equals(Replies.text(explanation.get("state")));
    }

    /** A shorter prefix covers all that a longer one does. */
    private static byte[] cut(String prefix) {
        byte[] bytes = prefix.getBytes(StandardCharsets.UTF_8);
        return Arrays.copyOf(bytes, Math.min(bytes.length, MAX_PREFIX_BYTES));
    }

    private static boolean isUp(Node node) {
        return node != null && node.isUp();
    }

    private static boolean anyMayPass(List<GuardException> failures) {
        return failures.stream().anyMatch(RedisDownException.class::isInstance);
    }
}
