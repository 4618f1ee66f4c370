package dev.redisguard.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Repeatable;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Invalidates entries by their {@link CacheTags tags} or by the start of their ids, once the method has ended and
 * its transaction has committed. A method that throws or is cancelled may have written, so it purges too.
 *
 * <p>It follows the method's evictions, and covers the arguments both as they were and as the method left them, as with
 * a generated id. If an expression throws, the rest are purged, and the caller gets a {@link GuardException}.
 */
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
@Repeatable(CachePurge.List.class)
public @interface CachePurge {

    /** Expressions, as in {@link CacheTags}. A tag is purged in all caches. */
    String[] tags() default {};

    /** Caches to purge: all of each, or the ids that start with {@link #prefix}. */
    String[] cacheNames() default {};

    /** An expression for the start of the ids to purge in {@link #cacheNames}: text, or a list of leading arguments. */
    String prefix() default "";

    /** Whether readers keep the old values for their stale window, while one refreshes each. */
    boolean soft() default false;

    /** An expression. If it is false, nothing is purged. */
    String condition() default "";

    /** Several purges on one method. */
    @Documented
    @Retention(RetentionPolicy.RUNTIME)
    @Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
    @interface List {

        CachePurge[] value();
    }
}
