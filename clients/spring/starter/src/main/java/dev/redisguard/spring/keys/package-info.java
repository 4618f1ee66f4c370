/**
 * Spells a cache key as text, the same on every instance, and never the same for arguments that differ.
 *
 * <p>A single value is its text, so an eviction by {@code "42"} reaches what was cached under {@code 42L}. Several
 * are {@code [a,b]}, with escapes. Any other kind starts with a tag, as {@code [\list,a,b]} does, which no escaped part
 * can.
 */
package dev.redisguard.spring.keys;
