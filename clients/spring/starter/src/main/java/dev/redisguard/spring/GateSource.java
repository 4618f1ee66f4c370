package dev.redisguard.spring;

import java.util.function.Consumer;

/** A bean of this type keeps a gate built, so that ids that exist nowhere never reach the origin. */
public interface GateSource {

    /** The cache to protect. Every insert must evict or put its key there. */
    String cacheName();

    /** About how many ids there are. */
    long expectedIds();

    /** Passes on the cache key of everything that exists, from a query that starts within this call. */
    void forEachId(Consumer<Object> ids);
}
