package dev.redisguard.spring.client;

import java.time.Duration;

/**
 * What to store under a key.
 *
 * @param value null for "no such row"
 * @param ttl null to leave it to the server's policy
 * @param jitter likewise
 */
public record Entry(byte[] value, Duration ttl, String jitter) {}
