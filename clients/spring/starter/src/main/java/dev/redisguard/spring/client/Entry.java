package dev.redisguard.spring.client;

import java.time.Duration;
import java.util.Set;

/**
 * What to store under a key.
 *
 * @param value null for "no such row"
 * @param ttl null to leave it to the server's policy
 * @param jitter likewise
 * @param tags as the application gave them
 */
public record Entry(byte[] value, Duration ttl, String jitter, Set<String> tags) {}
