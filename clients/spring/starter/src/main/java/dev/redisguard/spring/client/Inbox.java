package dev.redisguard.spring.client;

import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Link;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Replies;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** One primary's inbox, on the only connection to it that blocks. Always listening, it also sees the primary change. */
final class Inbox {

    private static final Log LOG = LogFactory.getLog(Inbox.class);
    private static final Duration WAIT = Duration.ofMillis(250);
    private static final Duration PAUSE = Duration.ofMillis(100);

    private final Client client;
    private final Node primary;
    private String route;
    private String term;
    private volatile Link link;
    private volatile Long heardAt;
    private volatile String problem = "It has not answered yet";
    private volatile boolean closed;

    Inbox(Client client, Node primary) {
        this.client = client;
        this.primary = primary;
    }

    /** Listens until it is closed. */
    void start() {
        client.threads.blocking().execute(() -> {
            while (!closed) {
                try {
                    listen(problem == null ? WAIT : Duration.ZERO);
                } catch (RuntimeException failure) {
                    recover(failure);
                }
            }
            close();
        });
    }

    void listen(Duration wait) {
        if (link == null || !link.isOpen()) {
            link = primary.open();
        }
        route = route != null ? route : route();
        Command listen = Command.of("GUARD.LISTEN", route, client.waiters.inbox, "WAIT", wait);
        List<?> reply = (List<?>) primary.call(link, listen, wait);
        if (!Replies.text(reply.get(0)).equals(term)) {
            term = Replies.text(reply.get(0));
            client.replaced(primary);
        }
        heardAt = System.nanoTime();
        problem = null;
        for (Object item : (List<?>) reply.get(1)) {
            List<?> answer = (List<?>) item;
            client.waiters.deliver(Replies.text(answer.get(0)), answer.get(1), (List<?>) answer.get(2));
        }
    }

    /** Null until it has answered. */
    Long heardAt() {
        return heardAt;
    }

    /** Null while it answers. */
    String problem() {
        return problem;
    }

    void close() {
        closed = true;
        if (link != null) {
            link.close();
        }
    }

    /** An answer may have been lost, so the waiters ask again. Their slot may have moved, or the primary be gone. */
    private void recover(RuntimeException failure) {
        LOG.debug("Cannot listen to " + primary, failure);
        boolean again = problem != null;
        problem = String.valueOf(failure.getMessage());
        route = null;
        client.redis.doubt();
        if (again) {
            // The name of a primary that has stepped down may by now stand for its successor.
            if (link != null && !primary.isUp() && failure.getCause() == null) {
                link.close();
            }
            LockSupport.parkNanos(PAUSE.toNanos());
        } else {
            client.waiters.askAgainSoon(primary);
        }
    }

    /** Any key of this primary's, picked at random so as to leave a slot that is moving. */
    private String route() {
        return ThreadLocalRandom.current()
                .ints(100_000)
                .mapToObj(Integer::toString)
                .filter(key -> client.redis.owner(key) == primary)
                .findFirst()
                .orElse(client.keyPrefix);
    }
}
