package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.util.StringUtils;

/** Finds the primaries: one for each slot of a cluster, or else a single one. */
final class Discovery {

    /** A primary without slots in CLUSTER NODES: its address, port and host name. */
    private static final Pattern SLOTLESS =
            Pattern.compile("(?m)^\\S+ (\\S+):(\\d+)@\\d+,?([^, ]*)\\S* master(?: \\S+){4} connected$");

    private final Driver driver;
    private final Duration timeout;
    private final Map<Address, Node> nodes = new ConcurrentHashMap<>();

    Discovery(Driver driver, Duration timeout) {
        this.driver = driver;
        this.timeout = timeout;
    }

    Node node(Address address) {
        return node(address, false);
    }

    Node[] find(List<Node> known, Duration patience) {
        if (driver.isCluster()) {
            return askAny(members(known), source -> slots(source, patience));
        }
        RedisSentinelConfiguration sentinel = driver.sentinel();
        if (sentinel != null) {
            // Unlike the message +switch-master, this changes as soon as a replica is promoted.
            Command question = Command.of(
                    "SENTINEL", "GET-MASTER-ADDR-BY-NAME", sentinel.getMaster().getName());
            Stream<Node> sentinels =
                    Driver.addressesOf(sentinel.getSentinels()).stream().map(each -> node(each, true));
            return askAny(sentinels, source -> {
                if (ask(source, question, patience) instanceof List<?> found) {
                    return new Node[] {
                        node(new Address(Replies.text(found.get(0)), Integer.parseInt(Replies.text(found.get(1)))))
                    };
                }
                throw new GuardException("Sentinel knows no primary named '"
                        + sentinel.getMaster().getName() + "'");
            });
        }
        List<Node> servers = driver.addresses().stream().map(this::node).toList();
        // The last known primary goes first, so that two which both claim the role do not take turns.
        return servers.size() == 1
                ? new Node[] {servers.get(0)}
                : askAny(Stream.concat(known.stream(), servers.stream()), server -> {
                    if ("master".equals(Replies.text(((List<?>) ask(server, Command.of("ROLE"), patience)).get(0)))) {
                        return new Node[] {server};
                    }
                    throw new RedisDownException("None of " + servers + " is a primary", null);
                });
    }

    /**
     * A new primary holds keys while it imports its first slot, and CLUSTER SLOTS leaves it out. If we may not know of
     * it or cannot reach it, the slot's source passes a purge on a moment later.
     */
    List<Node> withoutSlots(List<Node> known) {
        try {
            String lines = !driver.isCluster()
                    ? ""
                    : Replies.text(
                            askAny(members(known), source -> ask(source, Command.of("CLUSTER", "NODES"), timeout)));
            List<Node> found = SLOTLESS.matcher(lines)
                    .results()
                    .map(line -> node(
                            new Address(line.group(line.group(3).isEmpty() ? 1 : 3), Integer.parseInt(line.group(2)))))
                    .toList();
            found.forEach(node -> ask(node, Command.of("PING"), timeout));
            return found;
        } catch (GuardException failure) {
            return List.of();
        }
    }

    void close() {
        nodes.values().forEach(Node::retire);
        // In this order, or Lettuce warns of each connection that it is asked to close twice.
        driver.close();
        nodes.values().forEach(Node::disconnect);
    }

    private Node node(Address address, boolean isSentinel) {
        return nodes.computeIfAbsent(
                address,
                unknown -> new Node(address, () -> driver.open(address, isSentinel), driver.poolSize(), timeout));
    }

    /** In random order, so that a node that is cut off from the rest is not believed for long. */
    private Stream<Node> members(List<Node> known) {
        List<Node> members = new ArrayList<>(known);
        Collections.shuffle(members);
        return Stream.concat(members.stream(), driver.addresses().stream().map(this::node));
    }

    private Node[] slots(Node source, Duration patience) {
        Node[] owners = new Node[ClusterSlotHashUtil.SLOT_COUNT];
        for (Object entry : (List<?>) ask(source, Command.of("CLUSTER", "SLOTS"), patience)) {
            List<?> range = (List<?>) entry;
            List<?> primary = (List<?>) range.get(2);
            String host = Replies.text(primary.get(0));
            Address address = new Address(
                    StringUtils.hasLength(host) ? host : source.address().host(), integer(primary, 1));
            Arrays.fill(owners, integer(range, 0), integer(range, 1) + 1, node(address));
        }
        return owners;
    }

    private static <T> T askAny(Stream<Node> candidates, Function<Node, T> question) {
        Map<Boolean, List<Node>> byHealth = candidates.distinct().collect(Collectors.partitioningBy(Node::isUp));
        RedisDownException last = null;
        for (Node node :
                Stream.of(true, false).flatMap(up -> byHealth.get(up).stream()).toList()) {
            try {
                return question.apply(node);
            } catch (RedisDownException failure) {
                last = failure;
            }
        }
        throw new RedisDownException("Cannot find the Redis primaries", last);
    }

    private static Object ask(Node node, Command question, Duration patience) {
        return Node.checked(node.probe(List.of(question), patience).get(0));
    }

    private static int integer(List<?> reply, int index) {
        return ((Long) reply.get(index)).intValue();
    }
}
