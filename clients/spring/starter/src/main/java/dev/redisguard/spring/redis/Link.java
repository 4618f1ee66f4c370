package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.List;

/** A connection to one node. It closes for good when it fails, and so frees any lease whose reply was lost. */
interface Link {

    /**
     * Sends commands in one round trip. An interrupt does not cut that short, for a reply may carry a lease.
     *
     * @return a reply or an {@link ErrorReply} for each command
     * @throws RedisDownException if the replies did not come in time
     */
    List<Object> send(List<Command> commands, Duration timeout);

    boolean isOpen();

    void close();
}
