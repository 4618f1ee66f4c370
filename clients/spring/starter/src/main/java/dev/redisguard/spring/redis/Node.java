package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.NestedExceptionUtils;

/** One server and the links to it. After two failures in a row, calls fail at once until a probe has succeeded. */
public final class Node {

    private static final Log LOG = LogFactory.getLog(Node.class);

    private final Address address;
    private final Supplier<Link.Duplex> opener;
    private final int poolSize;
    private final Duration timeout;
    private final AtomicInteger failures = new AtomicInteger();
    private volatile RedisDownException lastFailure;
    private volatile Link shared;
    private volatile Link asking;
    private volatile boolean isRetired;

    Node(Address address, Supplier<Link.Duplex> opener, int poolSize, Duration timeout) {
        this.address = address;
        this.opener = opener;
        this.poolSize = poolSize;
        this.timeout = timeout;
    }

    /** Runs a command on this node, whatever its key. */
    public Object call(Command command) {
        return checked(send(List.of(command)).get(0));
    }

    /** Probes with a command that blocks for up to {@code wait}, on a link from {@link #open}. */
    public Object call(Link own, Command command, Duration wait) {
        return checked(
                watched(() -> own.send(List.of(command), timeout.plus(wait))).get(0));
    }

    /** A link that is the caller's to close. */
    public Link open() {
        try {
            return opener.get();
        } catch (RedisDownException failure) {
            throw failed(failure);
        }
    }

    public Feed track(String prefix, Consumer<String> changed) {
        return new Feed(opener.get(), prefix, changed, timeout);
    }

    public boolean isUp() {
        return failures.get() < 2;
    }

    /** Keeps the server from closing the links that leases are bound to. */
    public void keepAlive() {
        Stream.of(shared, asking).filter(link -> link != null && link.isOpen()).forEach(link -> link.ping(timeout));
    }

    /** The next call connects anew. */
    public synchronized void disconnect() {
        Stream.of(shared, asking).filter(Objects::nonNull).forEach(Link::close);
    }

    @Override
    public String toString() {
        return address.toString();
    }

    Address address() {
        return address;
    }

    /** The application is closing, so a failure from now on says nothing of the server. */
    void retire() {
        isRetired = true;
    }

    List<Object> send(List<Command> commands) {
        if (!isUp()) {
            throw new RedisDownException("Redis at " + address + " is down", lastFailure);
        }
        return probe(commands, timeout);
    }

    List<Object> probe(List<Command> commands, Duration patience) {
        return watched(() -> {
            try {
                return sharedLink().send(commands, patience);
            } catch (RedisDownException failure) {
                if (failure.isTimeout()) {
                    throw failure;
                }
                // The server may only have closed an idle connection.
                return sharedLink().send(commands, patience);
            }
        });
    }

    /** Follows an ASK redirect, whose two commands nothing may come between. */
    Object ask(Command command) {
        synchronized (this) {
            asking = asking != null && asking.isOpen() ? asking : new LinkPool(4, opener::get);
        }
        return watched(() -> asking.send(List.of(Command.of("ASKING"), command), timeout))
                .get(1);
    }

    static Object checked(Object reply) {
        if (reply instanceof ErrorReply error) {
            throw error.toException();
        }
        return reply;
    }

    private List<Object> watched(Supplier<List<Object>> exchange) {
        try {
            List<Object> replies = exchange.get();
            if (replies.get(0) instanceof ErrorReply error && error.isOutage()) {
                throw error.toException();
            }
            if (failures.get() > 0 && failures.getAndSet(0) >= 2) {
                LOG.info("Redis at " + address + " is back");
            }
            return replies;
        } catch (RedisDownException failure) {
            throw failed(failure);
        }
    }

    /** The name of a primary that has stepped down may by now stand for its successor, so the links go too. */
    private RedisDownException failed(RedisDownException failure) {
        lastFailure = failure;
        if (failures.incrementAndGet() == 2 && !isRetired) {
            LOG.warn("Redis at " + address + " is down: " + NestedExceptionUtils.getMostSpecificCause(failure));
            disconnect();
        }
        return failure;
    }

    private Link sharedLink() {
        Link link = shared;
        if (link != null && link.isOpen()) {
            return link;
        }
        synchronized (this) {
            if (shared == null || !shared.isOpen()) {
                shared = poolSize == 0 ? opener.get() : new LinkPool(poolSize, opener::get);
            }
            return shared;
        }
    }
}
