package dev.redisguard.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Tags what a {@code @Cacheable} or {@code @CachePut} method stores with what it was built from, for a purge.
 * A value whose tags cannot be worked out goes to its caller uncached.
 *
 * <p>A tag is text, a number, an enum or a UUID. {@code #result} is the value without its Optional, future or Mono,
 * the list of a Flux's items, or null for "no such row": give that a tag from the arguments, for an insert to purge.
 * What needs no {@code #result} is evaluated before the method, on the caller's thread.
 *
 * <p>Start-up stops if an expression names no parameter of the method, or if the cache is not on Guard. With Guard off,
 * this does nothing.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface CacheTags {

    /** Expressions over the arguments and {@code #result}. Each gives a tag, a collection of them, or null for none. */
    String[] value();
}
