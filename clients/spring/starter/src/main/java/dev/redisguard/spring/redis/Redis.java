package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** A standalone server, a Sentinel set or a cluster, seen as one place to send commands. */
public final class Redis implements AutoCloseable {

    private static final Log LOG = LogFactory.getLog(Redis.class);
    private static final Duration START_UP_PATIENCE = Duration.ofSeconds(5);
    private static final long MIN_NANOS_BETWEEN_DISCOVERIES = TimeUnit.MILLISECONDS.toNanos(250);
    private static final int MAX_REDIRECTS = 5;
    private static final int MAX_PIPELINE = 500;

    private final Driver driver;
    private final Duration timeout;
    private final Executor background;
    private final Discovery discovery;
    private final Map<Address, Node> nodes = new ConcurrentHashMap<>();
    private final AtomicBoolean discovering = new AtomicBoolean();
    private volatile long discoveredAt = System.nanoTime();
    private volatile Node[] owners = new Node[1];
    private volatile boolean closed;

    public Redis(RedisConnectionFactory factory, Duration timeout, Executor background) {
        this.timeout = timeout;
        this.background = background;
        driver = Driver.of(factory, timeout, background);
        discovery = new Discovery(factory, driver, this::node);
    }

    /** Connects ahead of the first call. */
    public void connect() {
        for (Node seed : discovery.seeds()) {
            try {
                seed.connect(START_UP_PATIENCE);
                break;
            } catch (RedisDownException failure) {
                LOG.debug("Cannot reach " + seed, failure);
            }
        }
        discoverPrimaries().forEach(primary -> primary.connect(START_UP_PATIENCE));
    }

    public Object call(Command command) {
        Node node = owner(command.key());
        return follow(node, command, send(node, List.of(command)).get(0));
    }

    /**
     * Pipelines commands. One node's failure does not keep the rest from theirs.
     *
     * @return for each command its reply, or the {@link GuardException} that it met
     */
    public List<Object> callAll(List<Command> commands) {
        Object[] replies = new Object[commands.size()];
        Map<Optional<Node>, List<Integer>> byOwner = IntStream.range(0, replies.length)
                .boxed()
                .collect(Collectors.groupingBy(
                        i -> Optional.ofNullable(knownOwner(commands.get(i).key()))));
        for (List<Integer> indexes : byOwner.values()) {
            for (int from = 0; from < indexes.size(); from += MAX_PIPELINE) {
                pipeline(commands, indexes.subList(from, Math.min(from + MAX_PIPELINE, indexes.size())), replies);
            }
        }
        return Arrays.asList(replies);
    }

    /** Splits keys into groups that one command may take: of one slot, and at most so many. */
    public <K> List<List<K>> groups(Collection<K> keys, int limit) {
        List<List<K>> groups = new ArrayList<>();
        Map<Integer, List<K>> filling = new HashMap<>();
        for (K key : keys) {
            int slot = !driver.isCluster() ? 0 : ClusterSlotHashUtil.calculateSlot(Command.bytes(key));
            List<K> group = filling.get(slot);
            if (group == null || group.size() == limit) {
                group = new ArrayList<>();
                filling.put(slot, group);
                groups.add(group);
            }
            group.add(key);
        }
        return groups;
    }

    /** The primary of a key, as last heard. */
    public Node owner(Object key) {
        Node owner = knownOwner(key);
        if (owner == null) {
            discoverSoon();
            throw new RedisDownException("No Redis primary is known for the key", null);
        }
        return owner;
    }

    /** The primaries, as last heard. */
    public List<Node> primaries() {
        return Arrays.stream(owners).filter(Objects::nonNull).distinct().toList();
    }

    /** The primaries, after asking Sentinel or the cluster. */
    public List<Node> discoverPrimaries() {
        owners = discovery.find(primaries());
        return primaries();
    }

    /** Looks for a failover or moved slots, in the background. */
    public void discoverSoon() {
        if (System.nanoTime() - discoveredAt < MIN_NANOS_BETWEEN_DISCOVERIES || discovering.getAndSet(true)) {
            return;
        }
        background.execute(() -> {
            try {
                discoverPrimaries();
            } catch (GuardException failure) {
                LOG.debug("Cannot find the Redis primaries", failure);
            } finally {
                discoveredAt = System.nanoTime();
                discovering.set(false);
            }
        });
    }

    @Override
    public void close() {
        closed = true;
        // In this order, or Lettuce warns of each connection that it is asked to close twice.
        driver.close();
        nodes.values().forEach(Node::close);
    }

    private Node knownOwner(Object key) {
        Node[] current = owners;
        return current[current.length == 1 ? 0 : ClusterSlotHashUtil.calculateSlot(Command.bytes(key))];
    }

    private Node node(Address address) {
        return nodes.computeIfAbsent(address, unknown -> new Node(address, driver, timeout));
    }

    private void pipeline(List<Command> commands, List<Integer> indexes, Object[] replies) {
        List<Command> batch = indexes.stream().map(commands::get).toList();
        try {
            Node node = owner(batch.get(0).key());
            List<Object> first = send(node, batch);
            for (int i = 0; i < batch.size(); i++) {
                try {
                    replies[indexes.get(i)] = follow(node, batch.get(i), first.get(i));
                } catch (GuardException failure) {
                    replies[indexes.get(i)] = failure;
                }
            }
        } catch (RedisDownException failure) {
            indexes.forEach(index -> replies[index] = failure);
        }
    }

    private List<Object> send(Node node, List<Command> commands) {
        if (closed) {
            throw new RedisDownException("The application is shutting down", null);
        }
        try {
            return node.send(commands);
        } catch (RedisDownException failure) {
            discoverSoon();
            throw failure;
        }
    }

    private Object follow(Node first, Command command, Object firstReply) {
        Node node = first;
        Object reply = firstReply;
        for (int hops = 0; reply instanceof ErrorReply error && error.isRedirect(); hops++) {
            if (hops == MAX_REDIRECTS) {
                throw new RedisDownException("The cluster's nodes disagree about a slot: " + error.message(), null);
            }
            node = node(error.target(node.address()));
            if (error.isMoved()) {
                discoverSoon();
                reply = send(node, List.of(command)).get(0);
            } else {
                try (Node.Borrowed link = node.borrow()) {
                    reply = link.ask(command);
                }
            }
        }
        return Node.checked(reply);
    }
}
