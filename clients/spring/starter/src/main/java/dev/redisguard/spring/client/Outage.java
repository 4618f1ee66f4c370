package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.client.Counters.Event;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * The loads that run while Redis is down: one per key, and few in all. They store nothing. Each depth of nested loaders
 * has its own cap, or pages would take the room that their parts need.
 */
final class Outage {

    private final Map<String, Load> loads = new HashMap<>();
    private final Map<Integer, Integer> runningAtDepth = new HashMap<>();
    private final int maxLoads;

    Outage(int maxLoads) {
        this.maxLoads = maxLoads;
    }

    /** Has a caller load its key, or share a load of it. A batch claims its keys by itself, together. */
    synchronized void join(Waiter waiter) {
        Load running = loads.get(waiter.key);
        if (running != null && waiter.isLate()) {
            waiter.complete(Read.refused(Reason.LOADING, 0));
        } else if (running != null) {
            running.audience.add(waiter);
        } else if (waiter.inBatch) {
            waiter.complete(Read.DOWN);
        } else if (!waiter.isDone()) {
            Read read = claim(waiter.keyspace, List.of(waiter.key), waiter.terms.depth())
                    .get(waiter.key);
            if (!waiter.complete(read)) {
                read.abandon();
            }
        }
    }

    /** Leases on those of the keys that are not loading. They count as one load, and at the cap there are none. */
    synchronized Map<String, Read> claim(Keyspace keyspace, Collection<String> keys, int depth) {
        boolean isFull = runningAtDepth.getOrDefault(depth, 0) >= maxLoads;
        Map<String, Read> reads = new HashMap<>();
        Set<Load> batch = new HashSet<>();
        for (String key : keys) {
            if (loads.containsKey(key) || isFull) {
                reads.put(key, loads.containsKey(key) ? Read.refused(Reason.LOADING, 0) : Read.DOWN);
            } else {
                loads.put(key, new Load(key, depth, batch));
                batch.add(loads.get(key));
                reads.put(key, Read.leased(loads.get(key)));
            }
        }
        if (!batch.isEmpty()) {
            runningAtDepth.merge(depth, 1, Integer::sum);
            keyspace.counters.add(Event.UNGUARDED);
        }
        return reads;
    }

    /** Only those who began before the load get its result: a later caller may have seen a newer write. */
    private synchronized void end(Load load, Read result, long asOf) {
        if (!load.batch.remove(load)) {
            return;
        }
        runningAtDepth.merge(load.depth, load.batch.isEmpty() ? -1 : 0, Integer::sum);
        loads.remove(load.key);
        for (Waiter waiter : load.audience) {
            if (result != null && (!result.answered() || waiter.terms.began() - asOf < 0)) {
                waiter.complete(result);
            } else {
                join(waiter);
            }
        }
    }

    private final class Load implements Lease {

        private final String key;
        private final int depth;
        private final long began = System.nanoTime();
        private final Set<Waiter> audience = new LinkedHashSet<>();

        /** Those of its batch that have yet to end. */
        private final Set<Load> batch;

        Load(String key, int depth, Set<Load> batch) {
            this.depth = depth;
            this.batch = batch;
            this.key = key;
        }

        @Override
        public void fill(Entry entry, long viewStart) {
            end(this, Read.answer(entry.value(), 0), viewStart - began < 0 ? viewStart : began);
        }

        @Override
        public void release() {
            end(this, null, began);
        }

        /** In an outage, turns are what protects the origin. */
        @Override
        public void dismissWaiters() {
            release();
        }

        @Override
        public void fail() {
            end(this, Read.refused(Reason.FAILED, 0), began);
        }

        @Override
        public void park() {
            release();
        }
    }
}
