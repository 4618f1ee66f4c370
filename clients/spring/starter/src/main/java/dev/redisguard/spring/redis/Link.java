package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.List;

/** A connection to one node. It closes for good when it fails, and so frees any lease whose reply was lost. */
public interface Link {

    /**
     * Sends commands in one round trip. An interrupt does not cut that short, for a reply may carry a lease.
     *
     * @return a reply or an {@link ErrorReply} for each command
     * @throws RedisDownException if the node was silent for the timeout. A pause of this process is not silence.
     */
    List<Object> send(List<Command> commands, Duration timeout);

    /** Keeps the server from closing it as idle. */
    default void ping(Duration timeout) {
        send(List.of(Command.of("PING")), timeout);
    }

    boolean isOpen();

    void close();

    /** A link on which one thread can read messages while another sends. */
    interface Duplex extends Link {

        /** Sends a command whose reply another thread reads with {@link #receive}. */
        void post(Command command);

        Object receive(Duration timeout);

        /** Readies it for invalidation messages. False if it speaks RESP2, and must subscribe to them. */
        default boolean takesPushes(Duration timeout) {
            return false;
        }
    }
}
