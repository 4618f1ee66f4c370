package dev.redisguard.spring.redis;

import io.github.resilience4j.circuitbreaker.CircuitBreaker;
import io.github.resilience4j.circuitbreaker.CircuitBreakerConfig;
import java.time.Duration;
import java.util.Deque;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.NestedExceptionUtils;

/** One server: the links to it, and the breaker that stops asking it while it is down. */
public final class Node {

    private static final Log LOG = LogFactory.getLog(Node.class);

    private static final CircuitBreakerConfig TWO_FAILURES_IN_A_ROW = CircuitBreakerConfig.custom()
            .slidingWindow(2, 2, CircuitBreakerConfig.SlidingWindowType.COUNT_BASED)
            .failureRateThreshold(100)
            .waitDurationInOpenState(Duration.ofSeconds(1))
            .permittedNumberOfCallsInHalfOpenState(1)
            .build();

    private final Address address;
    private final Driver driver;
    private final Duration timeout;
    private final CircuitBreaker breaker;
    private final Set<Link> borrowed = ConcurrentHashMap.newKeySet();
    private final Deque<Link> spare = new ConcurrentLinkedDeque<>();
    private final AtomicReference<RedisDownException> outage = new AtomicReference<>();
    private volatile Link shared;

    Node(Address address, Driver driver, Duration timeout) {
        this.address = address;
        this.driver = driver;
        this.timeout = timeout;
        breaker = CircuitBreaker.of(address.toString(), TWO_FAILURES_IN_A_ROW);
    }

    /** Runs a command on this node, whatever its key. */
    public Object call(Command command) {
        return checked(send(List.of(command)).get(0));
    }

    /** Throws unless the node answers and has the module. */
    public void check(String anyKey) {
        Object reply = send(List.of(Command.on("GUARD.PEEK", anyKey))).get(0);
        if (!(reply instanceof ErrorReply error && error.isRedirect())) {
            checked(reply);
        }
    }

    public Feed track(String prefix, Feed.Listener listener) {
        refuseDuringOutage();
        return driver.track(address, prefix, listener);
    }

    /** Takes a connection for the caller alone. */
    public Borrowed borrow() {
        refuseDuringOutage();
        Link link = spare.pollFirst();
        while (link != null && !link.isOpen()) {
            link = spare.pollFirst();
        }
        return new Borrowed(link != null ? link : driver.dedicated(address));
    }

    @Override
    public String toString() {
        return address.toString();
    }

    Address address() {
        return address;
    }

    List<Object> send(List<Command> commands) {
        if (!breaker.tryAcquirePermission()) {
            throw down();
        }
        try {
            List<Object> replies = sendShared(commands);
            if (replies.get(0) instanceof ErrorReply error && error.isOutage()) {
                throw new RedisDownException(error.message(), null);
            }
            breaker.onSuccess(0, TimeUnit.NANOSECONDS);
            if (outage.get() != null && outage.getAndSet(null) != null) {
                LOG.info("Redis at " + address + " is back");
            }
            return replies;
        } catch (RuntimeException | Error failure) {
            breaker.onError(0, TimeUnit.NANOSECONDS, failure);
            if (failure instanceof RedisDownException cause && breaker.getState() == CircuitBreaker.State.OPEN) {
                wentDown(cause);
            }
            throw failure;
        }
    }

    /** Opens the shared link, with time for a JVM that has yet to load the driver. */
    void connect(Duration patience) {
        sharedLink().send(List.of(Command.of("PING")), patience);
    }

    synchronized void close() {
        if (shared != null) {
            shared.close();
        }
        closeDedicated();
    }

    static Object checked(Object reply) {
        if (reply instanceof ErrorReply error) {
            throw error.isOutage() ? new RedisDownException(error.message(), null) : error.toException();
        }
        return reply;
    }

    private List<Object> sendShared(List<Command> commands) {
        try {
            return sharedLink().send(commands, timeout);
        } catch (RedisDownException failure) {
            if (failure.isTimeout() || breaker.getState() != CircuitBreaker.State.CLOSED) {
                throw failure;
            }
            // The server may only have closed an idle connection.
            return sharedLink().send(commands, timeout);
        }
    }

    private Link sharedLink() {
        Link link = shared;
        if (link != null && link.isOpen()) {
            return link;
        }
        synchronized (this) {
            if (shared == null || !shared.isOpen()) {
                shared = driver.shared(address);
            }
            return shared;
        }
    }

    private void wentDown(RedisDownException cause) {
        if (outage.getAndSet(cause) == null) {
            LOG.warn("Redis at " + address + " is down: " + NestedExceptionUtils.getMostSpecificCause(cause));
            closeDedicated();
        }
    }

    private void closeDedicated() {
        borrowed.forEach(Link::close);
        spare.forEach(Link::close);
    }

    private void refuseDuringOutage() {
        if (outage.get() != null) {
            throw down();
        }
    }

    private RedisDownException down() {
        return new RedisDownException("Redis at " + address + " is down", outage.get());
    }

    /** A connection that may block. Closing gives it back. */
    public final class Borrowed implements AutoCloseable {

        private final Link link;

        private Borrowed(Link link) {
            this.link = link;
            borrowed.add(link);
        }

        /** Runs a command that blocks for up to {@code wait}. */
        public Object call(Command command, Duration wait) {
            return checked(link.send(List.of(command), timeout.plus(wait)).get(0));
        }

        /** Follows an ASK redirect, whose two commands nothing may come between. */
        Object ask(Command command) {
            return link.send(List.of(Command.of("ASKING"), command), timeout).get(1);
        }

        @Override
        public void close() {
            if (borrowed.remove(link) && link.isOpen()) {
                spare.addFirst(link);
            }
        }
    }
}
