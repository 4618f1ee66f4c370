package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSentinelConnection;
import org.springframework.data.redis.connection.RedisServer;
import org.springframework.util.StringUtils;

/** Finds the primaries: one for each slot of a cluster, or else a single one. */
record Discovery(RedisConnectionFactory factory, Driver driver, Function<Address, Node> nodes) {

    /** Where a cluster can be asked about itself. */
    List<Node> seeds() {
        return driver.isCluster() ? driver.addresses().stream().map(nodes).toList() : List.of();
    }

    Node[] find(List<Node> known) {
        if (driver.isCluster()) {
            return askCluster(known);
        }
        return new Node[] {driver.sentinel() != null ? nodes.apply(askSentinel()) : askServers(known)};
    }

    /** The last known primary goes first, so that two which both claim the role do not take turns. */
    private Node askServers(List<Node> known) {
        List<Node> servers = driver.addresses().stream().map(nodes).toList();
        if (servers.size() == 1) {
            return servers.get(0);
        }
        GuardException last = null;
        for (Node server :
                Stream.concat(known.stream(), servers.stream()).distinct().toList()) {
            try {
                if ("master".equals(Replies.text(((List<?>) server.call(Command.of("ROLE"))).get(0)))) {
                    return server;
                }
            } catch (RedisDownException failure) {
                last = failure;
            }
        }
        throw new RedisDownException("None of " + servers + " is a primary", last);
    }

    private Address askSentinel() {
        String name = driver.sentinel().getMaster().getName();
        try (RedisSentinelConnection sentinel = factory.getSentinelConnection()) {
            for (RedisServer primary : sentinel.masters()) {
                if (name.equals(primary.getName())) {
                    return new Address(primary.getHost(), primary.getPort());
                }
            }
        } catch (IOException | RuntimeException failure) {
            throw new RedisDownException("No Sentinel answered", failure);
        }
        throw new GuardException("Sentinel knows no primary named '" + name + "'");
    }

    private Node[] askCluster(List<Node> known) {
        // In random order, so that a node that is cut off from the rest is not believed for long.
        List<Node> candidates = new ArrayList<>(known);
        Collections.shuffle(candidates);
        candidates.addAll(seeds());
        RedisDownException last = null;
        for (Node node : candidates) {
            try {
                return slots(node);
            } catch (RedisDownException failure) {
                last = failure;
            }
        }
        throw new RedisDownException("No node of the cluster answered", last);
    }

    private Node[] slots(Node source) {
        Node[] owners = new Node[ClusterSlotHashUtil.SLOT_COUNT];
        for (Object entry : (List<?>) source.call(Command.of("CLUSTER", "SLOTS"))) {
            List<?> range = (List<?>) entry;
            List<?> primary = (List<?>) range.get(2);
            String host = Replies.text(primary.get(0));
            Address address = new Address(
                    StringUtils.hasLength(host) ? host : source.address().host(), integer(primary, 1));
            Arrays.fill(owners, integer(range, 0), integer(range, 1) + 1, nodes.apply(address));
        }
        return owners;
    }

    private static int integer(List<?> reply, int index) {
        return ((Long) reply.get(index)).intValue();
    }
}
