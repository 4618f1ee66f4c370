package dev.redisguard.spring.redis;

import java.time.Duration;

/** A RESP2 link on which one thread can read messages while another sends. */
interface MessageLink extends Link {

    /** Sends a command whose reply another thread reads with {@link #receive}. */
    void post(Command command);

    Object receive(Duration timeout);
}
