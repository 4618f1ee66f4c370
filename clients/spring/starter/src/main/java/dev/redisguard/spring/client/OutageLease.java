package dev.redisguard.spring.client;

import dev.redisguard.spring.client.Counters.Event;
import java.util.concurrent.atomic.AtomicBoolean;

/** One of the few loads that may run while Redis is down. It stores nothing. */
final class OutageLease implements Lease {

    /** Those who wait for the load. */
    interface Audience {

        Audience NOBODY = (answer, asOf, failed) -> {};

        /** {@code answer} is null if the load left none. */
        void loadEnded(Read answer, long asOf, boolean failed);
    }

    private final Client client;
    private final Audience audience;
    private final long grantedAt = System.nanoTime();
    private final AtomicBoolean ended = new AtomicBoolean();

    private OutageLease(Client client, Audience audience) {
        this.client = client;
        this.audience = audience;
    }

    /** Null at the cap. */
    static Lease tryTake(Keyspace keyspace, Audience audience) {
        if (!keyspace.client.outageLoads.tryAcquirePermission()) {
            return null;
        }
        keyspace.counters.add(Event.UNGUARDED);
        return new OutageLease(keyspace.client, audience);
    }

    @Override
    public void fill(Entry entry, long viewStart) {
        end(Read.answer(entry.value(), 0), viewStart - grantedAt < 0 ? viewStart : grantedAt, false);
    }

    @Override
    public void release() {
        end(null, grantedAt, false);
    }

    /** In an outage, turns are what protects the origin. */
    @Override
    public void dismissWaiters() {
        release();
    }

    @Override
    public void fail() {
        end(null, grantedAt, true);
    }

    @Override
    public void park() {
        release();
    }

    private void end(Read answer, long asOf, boolean failed) {
        if (!ended.getAndSet(true)) {
            client.outageLoads.onComplete();
            audience.loadEnded(answer, asOf, failed);
        }
    }
}
