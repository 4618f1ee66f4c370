package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.RedisDownException;
import dev.redisguard.spring.redis.Replies;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** Keeps one cache's gate sealed on every primary. Of all instances, the first to begin a build does the work. */
public final class GateKeeper {

    private static final Log LOG = LogFactory.getLog(GateKeeper.class);
    private static final Duration REBUILD_BEFORE_EXPIRY = Duration.ofHours(1);
    private static final int ALL_SLOTS = 16384;
    private static final int BATCH = 1000;

    /** A gate that keeps opening, as during a reshard, keeps the origin scanning at most a tenth of the time. */
    private static final int REST_PER_BUILD_TIME = 9;

    private final Keyspace keyspace;
    private final String prefix;
    private final LongSupplier expectedIds;
    private final Consumer<Consumer<String>> source;
    private long restUntil = System.nanoTime();

    public GateKeeper(Keyspace keyspace, String prefix, LongSupplier expectedIds, Consumer<Consumer<String>> source) {
        this.keyspace = keyspace;
        this.prefix = prefix;
        this.expectedIds = expectedIds;
        this.source = source;
    }

    public void start(Duration checkInterval) {
        keyspace.client.threads.repeat(checkInterval, this::check);
    }

    private void check() {
        try {
            List<Node> primaries = keyspace.client.redis.primaries();
            if (System.nanoTime() - restUntil >= 0 && !primaries.isEmpty() && needsBuild(primaries)) {
                build(primaries);
            }
        } catch (RedisDownException failure) {
            LOG.debug("Cannot keep the gate of cache '" + keyspace.name + "'", failure);
        }
    }

    private boolean needsBuild(List<Node> primaries) {
        long slots = 0;
        for (Node primary : primaries) {
            Map<String, Object> gate = Replies.map(primary.call(gate("INFO")));
            if (gate.get("building") != null) {
                return false;
            }
            if ((Long) gate.getOrDefault("expires_in_ms", 0L) > REBUILD_BEFORE_EXPIRY.toMillis()) {
                slots += (Long) gate.get("slots");
            }
        }
        return slots < ALL_SLOTS;
    }

    private void build(List<Node> primaries) {
        long began = System.nanoTime();
        Map<Node, Object> builds = new LinkedHashMap<>();
        try {
            long capacity = Math.max(expectedIds.getAsLong(), BATCH);
            for (Node primary : primaries) {
                builds.put(primary, primary.call(gate("BEGIN").with("CAPACITY", capacity)));
            }
            long ids = addAll(builds);
            for (Node primary : primaries) {
                primary.call(gate("SEAL").with(builds.get(primary)));
                builds.remove(primary);
            }
            LOG.info("Sealed the gate of cache '" + keyspace.name + "' with " + ids + " ids");
        } catch (GuardException failure) {
            LOG.info("The gate of cache '" + keyspace.name + "' was not built: " + failure.getMessage());
        } finally {
            builds.forEach(this::abort);
            long now = System.nanoTime();
            restUntil = now + REST_PER_BUILD_TIME * (now - began);
        }
    }

    /** Every primary gets every id, since our idea of who owns which slot may be out of date. */
    private long addAll(Map<Node, Object> builds) {
        List<String> batch = new ArrayList<>(BATCH);
        AtomicLong count = new AtomicLong();
        Runnable flush = () -> {
            builds.forEach(
                    (primary, build) -> primary.call(gate("ADD").with(build).with(batch.toArray())));
            batch.clear();
        };
        source.accept(id -> {
            // The source may be a parallel stream, and one lost id would hide a real row.
            synchronized (batch) {
                if (batch.size() >= BATCH) {
                    flush.run();
                }
                batch.add(id);
                count.incrementAndGet();
            }
        });
        if (batch.isEmpty()) {
            throw new GuardException("its GateSource gave no ids, and an empty gate would reject everything");
        }
        flush.run();
        return count.get();
    }

    private void abort(Node primary, Object build) {
        try {
            primary.call(gate("ABORT").with(build));
        } catch (GuardException failure) {
            LOG.debug("Leaving a gate's build to time out", failure);
        }
    }

    private Command gate(String subcommand) {
        return Command.of("GUARD.GATE", subcommand, prefix);
    }
}
