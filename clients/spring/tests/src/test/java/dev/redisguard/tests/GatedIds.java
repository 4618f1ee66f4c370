package dev.redisguard.tests;

import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.until;

import dev.redisguard.spring.GateSource;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.LongStream;

/** The ids that exist, for a gate on the cache named "gated". */
class GatedIds implements GateSource {

    static final long COUNT = 2500;

    @Override
    public String cacheName() {
        return "gated";
    }

    @Override
    public long expectedIds() {
        return 1_000_000;
    }

    @Override
    public void forEachId(Consumer<Object> ids) {
        LongStream.range(0, COUNT).boxed().forEach(ids);
    }

    static void awaitSealed(Server server) {
        until(() -> "sealed".equals(server.field("state", "GUARD.GATE", "INFO", "guard:gated::")));
    }

    /** How many of twenty ids that do not exist reach the origin. The gate's audit lets one through now and then. */
    static long loadsOfAbsentIds(App app) {
        AtomicInteger loads = new AtomicInteger();
        newIds(20)
                .forEach(id -> app.get("gated", -id, () -> {
                    loads.incrementAndGet();
                    return null;
                }));
        return loads.get();
    }
}
