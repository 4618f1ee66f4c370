package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** A standalone server, a Sentinel set or a cluster, seen as one place to send commands. */
public final class Redis implements AutoCloseable {

    private static final Duration START_UP_PATIENCE = Duration.ofSeconds(5);
    private static final long CALM_DISCOVERY_NANOS = TimeUnit.SECONDS.toNanos(5);
    private static final int MAX_REDIRECTS = 5;
    private static final int MAX_PIPELINE = 500;
    private static final int MAX_GROUP = 1000;

    private final Driver driver;
    private final Duration timeout;
    private final Discovery discovery;
    private volatile long discoveryDue = System.nanoTime();
    private volatile Node[] owners = new Node[1];
    private volatile List<Node> primaries = List.of();
    private volatile boolean closed;

    public Redis(RedisConnectionFactory factory, Duration timeout, Executor background) {
        this.timeout = timeout;
        driver = Driver.of(factory, timeout, background);
        discovery = new Discovery(driver, timeout);
    }

    /** Connects ahead of the first call, with time for a JVM that has yet to load the driver. */
    public void connect() {
        discover(START_UP_PATIENCE);
        primaries.forEach(primary -> primary.probe(List.of(Command.of("PING")), START_UP_PATIENCE));
    }

    /** Looks for a failover or moved slots. A cluster's map is large, so while all is well it is seldom read. */
    public void refresh() {
        if (!driver.isCluster()
                || System.nanoTime() - discoveryDue > 0
                || !primaries.stream().allMatch(Node::isUp)) {
            discover(timeout);
        }
    }

    /** Has the next {@link #refresh} look. */
    public void doubt() {
        discoveryDue = System.nanoTime();
    }

    public Object call(Command command) {
        Node node = requireOwner(command.key());
        return follow(node, command, node.send(List.of(command)).get(0));
    }

    /** The reply, or the {@link GuardException} that it met. */
    public Object callOrFail(Command command) {
        return orFail(() -> call(command));
    }

    /**
     * Pipelines commands. One node's failure does not keep the rest from theirs.
     *
     * @return for each command its reply, or the {@link GuardException} that it met
     */
    public List<Object> callAll(List<Command> commands) {
        Object[] replies = new Object[commands.size()];
        List<Integer> all = IntStream.range(0, replies.length).boxed().toList();
        for (List<Integer> indexes : groups(all, i -> owner(commands.get(i).key()), MAX_PIPELINE)) {
            List<Command> batch = indexes.stream().map(commands::get).toList();
            try {
                Node node = requireOwner(batch.get(0).key());
                Iterator<Object> first = node.send(batch).iterator();
                indexes.forEach(i -> replies[i] = orFail(() -> follow(node, commands.get(i), first.next())));
            } catch (RedisDownException failure) {
                indexes.forEach(i -> replies[i] = failure);
            }
        }
        return Arrays.asList(replies);
    }

    /**
     * Runs a command of many keys on each group that it may take. A group that is refused, for one of its keys or as
     * its slot is moving, is tried again key by key.
     *
     * @param replies gets each group with its reply, as from {@link #callAll}
     */
    public <T> void callGrouped(
            Collection<T> items,
            Function<T, String> key,
            Function<Object[], Command> command,
            BiConsumer<List<T>, Object> replies) {
        List<List<T>> groups = groups(items, item -> driver.isCluster() ? slot(key.apply(item)) : 0, MAX_GROUP);
        while (!groups.isEmpty()) {
            List<Command> commands = groups.stream()
                    .map(group -> command.apply(group.stream().map(key).toArray()))
                    .toList();
            Iterator<Object> each = callAll(commands).iterator();
            List<List<T>> singles = new ArrayList<>(0);
            for (List<T> group : groups) {
                Object reply = each.next();
                if (group.size() > 1 && reply instanceof GuardException && !(reply instanceof RedisDownException)) {
                    group.forEach(item -> singles.add(List.of(item)));
                } else {
                    replies.accept(group, reply);
                }
            }
            groups = singles;
        }
    }

    /** Splits items into groups of one kind, which may be null, and of at most so many. */
    public static <T> List<List<T>> groups(Collection<T> items, Function<T, Object> kindOf, int limit) {
        List<List<T>> groups = new ArrayList<>();
        Map<Object, List<T>> filling = new HashMap<>();
        for (T item : items) {
            Object kind = kindOf.apply(item);
            List<T> group = filling.get(kind);
            if (group == null || group.size() == limit) {
                group = new ArrayList<>();
                filling.put(kind, group);
                groups.add(group);
            }
            group.add(item);
        }
        return groups;
    }

    /** The primary of a key as last heard, or null. */
    public Node owner(Object key) {
        Node[] current = owners;
        return current[current.length == 1 ? 0 : slot(key)];
    }

    /** The primaries, as last heard. */
    public List<Node> primaries() {
        return primaries;
    }

    /** Every primary that may hold a key now. If that cannot be learnt, the known ones serve, and it is reported. */
    public List<Node> everyPrimary(Consumer<GuardException> failures) {
        try {
            if (driver.isCluster() || primaries.isEmpty()) {
                discover(timeout);
            }
            return Stream.concat(primaries.stream(), discovery.withoutSlots(primaries).stream())
                    .toList();
        } catch (GuardException failure) {
            failures.accept(failure);
            return primaries;
        }
    }

    @Override
    public void close() {
        closed = true;
        discovery.close();
    }

    private void discover(Duration patience) {
        Node[] found = discovery.find(primaries, patience);
        synchronized (this) {
            owners = found;
            primaries = Arrays.stream(found).filter(Objects::nonNull).distinct().toList();
        }
        discoveryDue = System.nanoTime() + CALM_DISCOVERY_NANOS;
    }

    private Node requireOwner(Object key) {
        Node owner = owner(key);
        if (owner == null || closed) {
            doubt();
            throw new RedisDownException(
                    closed ? "The application is shutting down" : "No Redis primary is known for the key", null);
        }
        return owner;
    }

    private static Object orFail(Supplier<Object> call) {
        try {
            return call.get();
        } catch (GuardException failure) {
            return failure;
        }
    }

    private Object follow(Node first, Command command, Object firstReply) {
        Node node = first;
        Object reply = firstReply;
        for (int hops = 0; reply instanceof ErrorReply error && error.isRedirect(); hops++) {
            if (hops == MAX_REDIRECTS) {
                throw new RedisDownException("The cluster's nodes disagree about a slot: " + error.message(), null);
            }
            node = discovery.node(error.target(node.address()));
            if (error.isMoved()) {
                doubt();
            }
            reply = error.isMoved() ? node.probe(List.of(command), timeout).get(0) : node.ask(command);
        }
        return Node.checked(reply);
    }

    private static int slot(Object key) {
        return ClusterSlotHashUtil.calculateSlot(Command.bytes(key));
    }
}
