/**
 * Sends commands to the right primary, over connections made by the application's driver with its settings.
 *
 * <p>The application's own connections do not serve: they cannot block, have long timeouts, may read from replicas
 * and, after a reconnect, silently lose their leases and their tracking. So a connection here goes to one node and
 * never reconnects.
 *
 * <p>The drivers' routing does not follow a failover within a second. Lettuce waits for every node of a cluster, also
 * one that hangs; Jedis looks only when a command fails, and its pipelines follow no redirects; Redisson scans a
 * cluster every five seconds. Lettuce and Jedis hear from Sentinel only once every replica has followed.
 */
package dev.redisguard.spring.redis;
