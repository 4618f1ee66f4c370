package dev.redisguard.spring.redis;

import java.util.List;

/** A connection on which a node names the keys that change. Once it is closed, some may have been missed. */
public interface Feed {

    /** Must be called every second. Closes the feed if the node has gone silent. */
    void heartbeat();

    boolean isOpen();

    void close();

    /** Hears a feed, on the driver's thread. */
    interface Listener {

        void changed(String key);

        void flushed();

        /** Takes the payload of an invalidation message. */
        default void invalidated(Object keys) {
            if (keys instanceof List<?> list) {
                list.forEach(key -> changed(Replies.text(key)));
            } else {
                flushed();
            }
        }
    }
}
