package dev.redisguard.spring.client;

import dev.redisguard.spring.CacheSettings;
import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.client.Counters.Event;
import dev.redisguard.spring.client.WaitingRoom.Waiter;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.RedisDownException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** The keys of one cache, and the reads of them. */
public final class Keyspace {

    private static final int MAX_MGET_KEYS = 1000;

    final Client client;
    final String name;
    final CacheSettings settings;
    final Counters counters = new Counters();
    final Journal journal;
    final LocalTier local;

    private final Writes writes;
    private final Map<String, WaitingRoom> rooms = new ConcurrentHashMap<>();

    /** The local tier copies only keys under {@code commonPrefix}. */
    public Keyspace(Client client, String name, String commonPrefix, CacheSettings settings) {
        this.client = client;
        this.name = name;
        this.settings = settings;
        journal = new Journal(client.redis, client.keyPrefix + "journal:" + name);
        local = new LocalTier(client, commonPrefix, settings);
        writes = new Writes(this);
    }

    public CacheSettings settings() {
        return settings;
    }

    public Counters counters() {
        return counters;
    }

    public Writes writes() {
        return writes;
    }

    public int waiters() {
        return rooms.values().stream().mapToInt(WaitingRoom::size).sum();
    }

    /** Reads without waiting. */
    public Read read(String key) {
        LocalTier.Copy copy = local.before(key);
        return copy != null && copy.isFresh() ? localHit(copy) : local.after(key, copy, request(key));
    }

    /** Reads many keys without waiting. Their leases count as one load. */
    public Map<String, Read> readAll(Collection<String> keys) {
        Map<String, Read> reads = new HashMap<>();
        Map<String, LocalTier.Copy> remote = new HashMap<>();
        for (String key : keys) {
            LocalTier.Copy copy = local.before(key);
            if (copy != null && copy.isFresh()) {
                reads.put(key, localHit(copy));
            } else if (writes.isPending(key)) {
                reads.put(key, Read.DOWN);
            } else {
                remote.put(key, copy);
            }
        }
        requestAll(remote.keySet()).forEach((key, read) -> reads.put(key, local.after(key, remote.get(key), read)));
        return reads;
    }

    /** Reads without taking a lease. */
    public Read peek(String key) {
        return ask(key, Command.on("GUARD.PEEK", key));
    }

    /**
     * Carries on a read that was refused, until the deadline. The result is a refusal only if that passes in vain.
     * Whoever cancels the future must check that it had not already brought a lease.
     */
    public CompletableFuture<Read> await(String key, Read refusal, long began, long deadline) {
        Waiter waiter = new Waiter(began, deadline, new CompletableFuture<>());
        WaitingRoom room;
        do {
            room = rooms.computeIfAbsent(key, k -> new WaitingRoom(this, k, closed -> rooms.remove(k, closed)));
        } while (!room.join(waiter, refusal));
        return waiter.result();
    }

    /** Leave for a batch to load while Redis is down, or null at the cap. */
    public Lease outageLease() {
        return OutageLease.tryTake(this, OutageLease.Audience.NOBODY);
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

    public void close() {
        rooms.values().forEach(WaitingRoom::expireAll);
        local.close();
        writes.close();
    }

    void dismissWaiters(String key) {
        WaitingRoom room = rooms.get(key);
        if (room != null) {
            room.letAllLoad();
        }
    }

    Read request(String key) {
        return ask(key, withTerms(Command.on("GUARD.GET", key)));
    }

    /**
     * Waits in the server, on a waiting connection whose permit the caller has taken. The server will not block that
     * connection again while it holds a lease, so a lease keeps it.
     */
    Read requestBlocking(String key, Duration wait) {
        Runnable giveBack = client.waitingConnections::release;
        Read read = Read.DOWN;
        try {
            if (writes.isPending(key)) {
                return read;
            }
            Node.Borrowed link = client.redis.owner(key).borrow();
            Runnable onEnd = () -> {
                link.close();
                client.waitingConnections.release();
            };
            giveBack = onEnd;
            Object reply = link.call(withTerms(Command.on("GUARD.GET", key)).with("WAIT", wait), wait);
            read = Read.parse(reply, token -> new ServerLease(this, key, token, onEnd));
            return read;
        } finally {
            if (read.lease() == null) {
                giveBack.run();
            }
        }
    }

    /** Fills under a new lease what was loaded under an earlier one. LAG covers the time between. */
    void fillLate(String key, Entry entry, long viewStart) {
        Lease lease = request(key).lease();
        if (lease != null) {
            lease.fill(entry, viewStart);
        }
    }

    /** The command that stores a value, or a NULL marker. */
    Command write(String key, Entry entry) {
        if (entry.value() == null) {
            return Command.on("GUARD.SETNULL", key).option("TTL", entry.ttl());
        }
        return Command.on("GUARD.SETJ", key)
                .with((Object) entry.value())
                .option("TTL", entry.ttl())
                .option("JITTER", entry.jitter())
                .option("STALE", settings.stale())
                .option("AHEAD", settings.aheadWithin(entry.ttl()));
    }

    private Read ask(String key, Command command) {
        try {
            // Until an invalidation is acknowledged, what Redis holds is known to be old.
            return writes.isPending(key) ? Read.DOWN : parse(key, client.redis.call(command));
        } catch (RedisDownException failure) {
            return Read.DOWN;
        }
    }

    private Map<String, Read> requestAll(Collection<String> keys) {
        List<List<String>> groups = client.redis.groups(keys, MAX_MGET_KEYS);
        Iterator<Object> replies =
                client.redis.callAll(groups.stream().map(this::mget).toList()).iterator();
        Map<String, Read> reads = new HashMap<>();
        GuardException refusal = null;
        for (List<String> group : groups) {
            Object reply = replies.next();
            if (reply instanceof RedisDownException) {
                group.forEach(key -> reads.put(key, Read.DOWN));
            } else if (reply instanceof GuardException failure) {
                refusal = failure;
            } else {
                Iterator<?> each = ((List<?>) reply).iterator();
                group.forEach(key -> reads.put(key, parse(key, each.next())));
            }
        }
        if (refusal != null) {
            reads.values().forEach(Read::abandon);
            throw refusal;
        }
        return reads;
    }

    private Command mget(List<String> keys) {
        return withTerms(
                Command.near(keys.get(0), "GUARD.MGET").with(keys.size()).with(keys.toArray()));
    }

    private Command withTerms(Command read) {
        read.with("BIND").option("HOLD", settings.hold());
        return local.isEnabled() ? read.with("WITHTTL") : read;
    }

    private Read parse(String key, Object reply) {
        return Read.parse(reply, token -> new ServerLease(this, key, token, () -> {}));
    }

    private Read localHit(LocalTier.Copy copy) {
        counters.add(Event.LOCAL_HIT);
        return Read.answer(copy.value(), 0);
    }
}
