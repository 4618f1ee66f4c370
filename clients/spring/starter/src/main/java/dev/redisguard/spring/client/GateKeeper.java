package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.RedisDownException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.function.LongSupplier;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** Keeps one cache's gate sealed. Each primary says when it needs a build, and which instance is to do it. */
public final class GateKeeper {

    private static final Log LOG = LogFactory.getLog(GateKeeper.class);
    private static final int BATCH = 1000;

    /** A scan that keeps failing takes at most a tenth of the origin's time. */
    private static final int REST_PER_FAILED_SCAN = 9;

    private final Client client;
    private final String prefix;
    private final LongSupplier expectedIds;
    private final Consumer<Consumer<String>> source;
    private long capacity;
    private long restUntil = System.nanoTime();

    public GateKeeper(Client client, String prefix, LongSupplier expectedIds, Consumer<Consumer<String>> source) {
        this.client = client;
        this.prefix = prefix;
        this.expectedIds = expectedIds;
        this.source = source;
    }

    public void start(Duration checkInterval) {
        client.threads.repeat(checkInterval, this::check);
    }

    private void check() {
        if (System.nanoTime() - restUntil < 0) {
            return;
        }
        // Asked again only after a build, since it may count the rows.
        capacity = capacity > 0 ? capacity : Math.max(expectedIds.getAsLong(), BATCH);
        Map<Node, Object> builds = new HashMap<>();
        client.redis
                .primaries()
                .forEach(primary -> builds.compute(
                        primary, (same, none) -> send(primary, "BEGIN", "LITERAL", "CAPACITY", capacity, "IFDUE")));
        if (builds.isEmpty()) {
            return;
        }
        long began = System.nanoTime();
        try {
            long ids = addAll(builds);
            builds.entrySet().removeIf(build -> ids > 0 && send(build.getKey(), "SEAL", build.getValue()) != null);
            LOG.info("Scanned " + ids + " ids for the gate of " + prefix + (ids > 0 ? "" : ", so it stays open"));
        } finally {
            builds.forEach((primary, build) -> send(primary, "ABORT", build));
            capacity = 0;
            restUntil = System.nanoTime() + (builds.isEmpty() ? 0 : REST_PER_FAILED_SCAN * (System.nanoTime() - began));
        }
    }

    /** Every primary gets every id, since our idea of who owns which slot may be out of date. */
    private long addAll(Map<Node, Object> builds) {
        List<String> batch = new ArrayList<>(BATCH);
        AtomicLong count = new AtomicLong();
        Runnable flush = () -> {
            // A build that may lack an id must not be sealed.
            for (Node primary : batch.isEmpty() ? List.<Node>of() : List.copyOf(builds.keySet())) {
                Object[] arguments = Stream.concat(Stream.of(builds.get(primary)), batch.stream())
                        .toArray();
                if (send(primary, "ADD", arguments) == null) {
                    send(primary, "ABORT", builds.remove(primary));
                }
            }
            count.addAndGet(batch.size());
            batch.clear();
        };
        source.accept(id -> {
            // The source may be a parallel stream, and one lost id would hide a real row.
            synchronized (batch) {
                batch.add(id);
                if (batch.size() == BATCH) {
                    flush.run();
                }
            }
        });
        flush.run();
        return count.get();
    }

    /** Null on a failure, which leaves the other primaries' builds to go on. */
    private Object send(Node primary, String step, Object... arguments) {
        try {
            return primary.call(Command.of("GUARD.GATE", step, prefix).with(arguments));
        } catch (RedisDownException failure) {
            LOG.debug("Cannot keep the gate of " + prefix, failure);
        } catch (GuardException failure) {
            LOG.info("The gate of " + prefix + " was not built on " + primary + ": " + failure.getMessage());
        }
        return null;
    }
}
