package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.function.Function;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisSentinelConnection;
import org.springframework.data.redis.connection.RedisServer;
import org.springframework.util.StringUtils;

/** Finds the primaries: one for each slot of a cluster, or else a single one. */
record Discovery(RedisConnectionFactory factory, Driver driver, Function<Address, Node> nodes) {

    /** Where a cluster can be asked about itself. */
    List<Node> seeds() {
        return driver.cluster() == null
                ? List.of()
                : driver.cluster().getClusterNodes().stream()
                        .map(seed -> nodes.apply(new Address(seed.getHost(), seed.getPort())))
                        .toList();
    }

    Node[] find(List<Node> known) {
        if (driver.cluster() != null) {
            return askCluster(known);
        }
        return new Node[] {nodes.apply(driver.sentinel() != null ? askSentinel() : driver.standalone())};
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
