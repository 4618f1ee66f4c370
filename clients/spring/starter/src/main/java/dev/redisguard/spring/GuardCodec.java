package dev.redisguard.spring;

import java.io.IOException;
import java.lang.reflect.Type;

/**
 * Turns values into bytes and back. Such a bean serves the caches whose {@code codec} names it, or else all.
 *
 * <p>It must throw for an entry of another version of a class. For {@code Cache.get(key)}, which names no type, the
 * entry must fit just one of the types that the cache's methods declare.
 */
public interface GuardCodec {

    /** Encodes a value that is not null. */
    byte[] encode(Object value, Type type) throws IOException;

    /** Decodes a value. Any exception has the entry discarded and loaded again. */
    Object decode(byte[] bytes, Type type) throws IOException;
}
