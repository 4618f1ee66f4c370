package dev.redisguard.spring.client;

import dev.redisguard.spring.CacheSettings;
import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.RedisDownException;
import dev.redisguard.spring.redis.Replies;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** The keys of one cache, and the reads and puts of them. */
public final class Keyspace {

    private static final Log LOG = LogFactory.getLog(Keyspace.class);
    private static final int MAX_DEPTH = 16;

    /** A longer allowance for a put to arrive would fence more of those that came soon after another write. */
    private static final Duration MAX_TRANSIT = Duration.ofSeconds(1);

    final Client client;
    final CacheSettings settings;
    final Counters counters = new Counters();

    private final String commonPrefix;
    private final LocalTier local;

    /** The local tier copies only keys under {@code commonPrefix}. */
    public Keyspace(Client client, String commonPrefix, CacheSettings settings) {
        this.client = client;
        this.commonPrefix = commonPrefix;
        this.settings = settings;
        local = new LocalTier(client, commonPrefix, settings, counters);
    }

    public CacheSettings settings() {
        return settings;
    }

    public Counters counters() {
        return counters;
    }

    public Invalidations invalidations() {
        return client.invalidations();
    }

    /** How many invalidations that concern this cache Redis has yet to acknowledge. */
    public long pendingInvalidations() {
        return invalidations()
                .pending()
                .map(Invalidation::scope)
                .filter(scope -> scope.startsWith(commonPrefix) || commonPrefix.startsWith(scope))
                .count();
    }

    public long waiters() {
        return client.waiters.count(this);
    }

    /** Reads many keys without waiting. Their leases count as one load. */
    public Map<String, Read> readAll(Collection<String> keys, int depth) {
        Map<String, Read> reads = new HashMap<>();
        Map<String, LocalTier.Copy> remote = new LinkedHashMap<>();
        for (String key : keys) {
            LocalTier.Copy copy = depth > 0 ? null : local.before(key);
            if (copy != null && copy.isFresh()) {
                reads.put(key, local.hit(copy));
            } else {
                remote.put(key, copy);
            }
        }
        askAll(remote.keySet(), read -> withTerms(read, depth))
                .forEach((key, read) -> reads.put(key, depth > 0 ? read : local.after(key, remote.get(key), read)));
        return reads;
    }

    /** Reads without taking a lease. */
    public Read peek(String key) {
        return ask(key, Command.on("GUARD.PEEK", key));
    }

    /** Reads, and waits if it must. Whoever cancels the future must check that it had not already brought a lease. */
    public CompletableFuture<Read> await(String key, Terms terms) {
        LocalTier.Copy copy = terms.depth() > 0 ? null : local.before(key);
        if (copy != null && copy.isFresh()) {
            return CompletableFuture.completedFuture(local.hit(copy));
        }
        Waiter waiter = client.waiters.add(new Waiter(this, key, client.waiters.newTicket(), terms, false));
        try {
            Read read = ask(key, waiter.withTerms(Command.on("GUARD.GET", key)));
            waiter.replied(terms.depth() > 0 ? read : local.after(key, copy, read));
        } catch (RuntimeException refusal) {
            waiter.cancel(false);
            throw refusal;
        }
        return waiter;
    }

    /** As {@link #await}, for the keys that a batch was refused. In an outage, it must {@link #claim} them. */
    public Map<String, CompletableFuture<Read>> awaitAll(Collection<String> keys, Terms terms) {
        String ticket = client.waiters.newTicket();
        Map<String, Waiter> waiters = new LinkedHashMap<>();
        keys.forEach(key -> waiters.put(key, client.waiters.add(new Waiter(this, key, ticket, terms, true))));
        try {
            askAll(keys, read -> waiters.values().iterator().next().withTerms(read))
                    .forEach((key, read) -> waiters.get(key).replied(read));
        } catch (RuntimeException refusal) {
            waiters.values().forEach(waiter -> waiter.cancel(false));
            throw refusal;
        }
        return Collections.unmodifiableMap(waiters);
    }

    /** Leave for a batch to load keys while Redis is down. */
    public Map<String, Read> claim(Collection<String> keys, int depth) {
        return client.outage.claim(this, keys, depth);
    }

    /**
     * Stores a value over whatever is there, unless the key was written since the value was made: then nobody knows
     * which the origin saw last.
     *
     * @param eviction what to send in its place if a failover may have lost it
     * @param since when the write to the origin began, or null if the value follows none
     * @return false if the key must be invalidated instead
     */
    public boolean put(Invalidation eviction, Entry entry, Long since) {
        String key = eviction.subject();
        long sent = System.nanoTime();
        Duration transit = client.timeout.compareTo(MAX_TRANSIT) < 0 ? client.timeout : MAX_TRANSIT;
        Duration lag = since == null ? null : transit.plusNanos(sent - since).plusMillis(1);
        invalidations().remember(eviction);
        try {
            boolean stored = Replies.isOk(client.redis.call(write(key, entry).option("LAG", lag)));
            counters.add(stored ? Event.PUT : Event.EVICTED);
            return since == null || System.nanoTime() - sent < transit.toNanos();
        } catch (GuardException failure) {
            LOG.debug("Cannot put, so invalidating", failure);
            return false;
        } finally {
            local.changed(key);
        }
    }

    /** Removes an entry if it still holds a value that cannot be decoded. */
    public void discard(String key, byte[] value) {
        counters.add(Event.DISCARDED);
        try {
            client.redis.call(Command.on("GUARD.DISCARD", key).with((Object) value));
        } catch (RedisDownException failure) {
            // The next read meets the outage too.
        } finally {
            local.changed(key);
        }
    }

    /**
     * Stores what was loaded under a lease that has been given up. A key in demand is by now another's to load, and if
     * all who load it commit as slowly, only a put can fill it.
     */
    void fillLate(String key, Entry entry, long viewStart) {
        Read read = ask(key, withTerms(Command.on("GUARD.GET", key), 0));
        if (read.lease() != null) {
            read.lease().fill(entry, viewStart);
        } else if (read.refusal() == Reason.LOADING) {
            Invalidation eviction = new Invalidation(Invalidation.Kind.KEY, key, false, commonPrefix);
            if (!put(eviction, entry, viewStart - settings.lag().toNanos())) {
                invalidations().send(List.of(eviction));
            }
        }
    }

    /** The command that stores a value, or a NULL marker. */
    Command write(String key, Entry entry) {
        Command write = entry.value() == null
                ? Command.on("GUARD.SETNULL", key)
                : Command.on("GUARD.SETJ", key)
                        .with((Object) entry.value())
                        .option("JITTER", entry.jitter())
                        .option("STALE", settings.stale())
                        .option("AHEAD", settings.aheadWithin(entry.ttl()));
        return client.withTags(write.option("TTL", entry.ttl()), entry.tags());
    }

    Command withTerms(Command read, int depth) {
        read.with("BIND")
                .option("HOLD", settings.hold())
                .option("DEPTH", depth > 0 ? Math.min(depth, MAX_DEPTH) : null);
        return read.with(local.isEnabled() ? "WITHTTL" : "BARE");
    }

    /** Takes a reply, or the exception in its place. */
    Read parse(String key, Object reply) {
        if (reply instanceof GuardException refusal && !(reply instanceof RedisDownException)) {
            throw refusal;
        }
        return reply instanceof RedisDownException ? Read.DOWN : adopt(client.leases.parse(key, reply));
    }

    Read adopt(Read read) {
        if (read.lease() instanceof ServerLease lease) {
            lease.serve(this);
        }
        return read;
    }

    private Read ask(String key, Command command) {
        try {
            return invalidations().isPending(key) ? Read.DOWN : parse(key, client.redis.call(command));
        } catch (RedisDownException failure) {
            return Read.DOWN;
        }
    }

    private Map<String, Read> askAll(Collection<String> keys, UnaryOperator<Command> terms) {
        Map<String, Read> reads = new HashMap<>();
        List<GuardException> refusals = new ArrayList<>(0);
        Set<String> pending = invalidations().pendingAmong(keys);
        client.redis.callGrouped(
                keys.stream().filter(key -> !pending.contains(key)).toList(),
                key -> key,
                some -> terms.apply(
                        Command.near(some[0], "GUARD.MGET").with(some.length).with(some)),
                (group, reply) -> {
                    if (reply instanceof List<?> each) {
                        IntStream.range(0, group.size())
                                .forEach(i -> reads.put(group.get(i), parse(group.get(i), each.get(i))));
                    } else if (!(reply instanceof RedisDownException)) {
                        refusals.add((GuardException) reply);
                    }
                });
        if (!refusals.isEmpty()) {
            reads.values().forEach(Read::abandon);
            throw refusals.get(0);
        }
        keys.forEach(key -> reads.putIfAbsent(key, Read.DOWN));
        return reads;
    }
}
