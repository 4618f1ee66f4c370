/**
 * Sends commands to the right primary, over connections made by the application's driver with its settings.
 *
 * <p>The application's own connections do not serve: they cannot block, have long timeouts, may read from replicas
 * and, after a reconnect, silently lose their leases and their tracking. Neither do the drivers' cluster clients,
 * which cannot give up on one node alone. So a connection here goes to one node and never reconnects.
 */
package dev.redisguard.spring.redis;
