package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.util.List;

/** An error in place of a reply. */
record ErrorReply(String message) {

    /** States of a server that pass, or that a failover ends. */
    private static final List<String> OUTAGES =
            List.of("LOADING", "CLUSTERDOWN", "MASTERDOWN", "READONLY", "BUSY Redis", "BUSY Valkey");

    /** States that pass too, and in which it still serves reads. */
    private static final List<String> REFUSALS = List.of("NOREPLICAS", "MISCONF", "OOM", "BUSY");

    boolean refusesWrites() {
        return !isOutage() && REFUSALS.stream().anyMatch(message::startsWith);
    }

    boolean isOutage() {
        return OUTAGES.stream().anyMatch(message::startsWith);
    }

    boolean isMoved() {
        return message.startsWith("MOVED ");
    }

    boolean isRedirect() {
        return isMoved() || message.startsWith("ASK ");
    }

    /** Where a redirect points. An empty host stands for that of the node that sent it. */
    Address target(Address sender) {
        int colon = message.lastIndexOf(':');
        String host = message.substring(message.lastIndexOf(' ') + 1, colon);
        return new Address(host.isEmpty() ? sender.host() : host, Integer.parseInt(message.substring(colon + 1)));
    }

    GuardException toException() {
        if (message.startsWith("ERR unknown command 'GUARD.")) {
            return new GuardException(
                    "This Redis server has not loaded the Guard module, or an old one. Add `loadmodule"
                            + " /path/to/libredis_guard.so` to the configuration of every node. Where modules cannot be"
                            + " loaded, as on most managed Redis services, set guard.enabled=false.");
        }
        if (isOutage() || refusesWrites() || isRedirect()) {
            return new RedisDownException(message, null);
        }
        return new GuardException("Redis refused a command: " + message);
    }
}
