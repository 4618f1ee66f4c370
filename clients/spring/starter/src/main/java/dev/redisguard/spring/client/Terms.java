package dev.redisguard.spring.client;

/**
 * What a caller's reads have in common.
 *
 * @param depth inside how many loaders it is. A loader skips the local tier, whose copies lag.
 * @param began when its call began
 * @param deadline when it stops waiting
 */
public record Terms(int depth, long began, long deadline) {}
