package dev.redisguard.spring.client;

/** The right to load one key. Only the first call that ends it counts, and none throws when Redis is down. */
public interface Lease {

    /**
     * Publishes what was loaded.
     *
     * @param viewStart when the loader's view of the origin began, if that was before the lease; else any later time
     */
    void fill(Entry entry, long viewStart);

    /** Lets the next caller load. */
    void release();

    /** Has every waiter load for itself. They would otherwise take turns at a load that leaves nothing to share. */
    void dismissWaiters();

    /** Reports that the origin failed. */
    void fail();

    /** The load is done, but its fill must await a commit. Others will not be kept waiting for long. */
    void park();
}
