/**
 * Guard's protocol on keys and bytes: reading, waiting, leases, writes, the local tier and gates. It knows nothing of
 * annotations or transactions, and is not for applications. Times are those of {@link System#nanoTime}.
 */
package dev.redisguard.spring.client;
