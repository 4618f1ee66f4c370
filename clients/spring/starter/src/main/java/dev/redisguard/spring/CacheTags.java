package dev.redisguard.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Tags what a {@code @Cacheable} or {@code @CachePut} method stores with what it was built from, for a purge.
 * A value whose tags cannot be worked out goes to its caller uncached.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
public @interface CacheTags {

    /** Expressions over the arguments and {@code #result}. Each gives a tag, a collection of them, or null for none. */
    String[] value();
}
