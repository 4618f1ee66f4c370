package dev.redisguard.spring;

/**
 * A cache key.
 *
 * @param id as the application gave it
 * @param name as Redis knows it
 * @param isCacheable false if the id has no spelling, and the name is only unique
 */
record Key(Object id, String name, boolean isCacheable) {}
