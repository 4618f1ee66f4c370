package dev.redisguard.spring;

import java.io.IOException;
import java.lang.reflect.Type;

/** Turns values into bytes and back. Declare a bean of this type to replace JSON. */
public interface GuardCodec {

    /** Encodes a value that is not null. */
    byte[] encode(Object value, Type type) throws IOException;

    /** Decodes a value. Any exception has the entry discarded and loaded again. */
    Object decode(byte[] bytes, Type type) throws IOException;
}
