package dev.redisguard.spring.client;

/** The right to load one key. Only the first call that ends it counts, and none throws when Redis is down. */
public interface Lease {

    /**
     * Publishes what was loaded.
     *
     * @param value null for "no such row"
     * @param viewStart when the loader's view of the origin began, if that was before the lease; else any later time
     */
    void fill(byte[] value, long viewStart);

    /** Lets the next caller load. */
    void release();

    /** Reports that the origin failed. */
    void fail();

    /** The load is done, but its fill must await a commit. Others will not be kept waiting for long. */
    void park();
}
