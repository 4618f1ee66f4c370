package dev.redisguard.spring.values;

import dev.redisguard.spring.GuardCodec;
import java.io.IOException;
import java.lang.reflect.Type;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.BaseStream;

/** Encodes and decodes the values of one cache. A null type stands for a caller that names none. */
public final class Values {

    private final String name;
    private final GuardCodec codec;
    private final JsonCodec json;
    private final AllowedClasses allowed;
    private final Set<Type> types = ConcurrentHashMap.newKeySet();

    /** {@code json} reads the entries of release 0.1.0, in a cache whose codec marks its own. */
    public Values(String name, GuardCodec codec, JsonCodec json, AllowedClasses allowed) {
        this.name = name;
        this.codec = codec;
        this.json = json;
        this.allowed = allowed;
    }

    /** Notes a type that the application's code expects of this cache. */
    public void expect(Type type) {
        if (type != null && !types.contains(type)) {
            allowed.allowDeclared(type);
            types.add(type);
        }
    }

    /**
     * Encodes a value that is not null.
     *
     * @throws IOException if a hit would not equal it. The message says why, and holds none of its data.
     */
    public byte[] encode(Object value, Type type) throws IOException {
        return explained(() -> {
            if (value instanceof BaseStream || value instanceof Iterator) {
                throw new Refusal("it can be read only once");
            }
            Type declared = type != null ? type : typeOf(value);
            byte[] bytes = codec.encode(value, declared);
            if (!(codec instanceof SerializerCodec)) {
                Likeness.require(value, decode(codec, bytes, declared));
            }
            if (type == null && !marksEntries() && declared.getTypeName().indexOf('<') < 0) {
                types.add(declared);
            }
            return bytes;
        });
    }

    /** Any entry that this cache's codec or release 0.1.0 did not write, or that no longer fits, gives an exception. */
    public Object decode(byte[] bytes, Type type) throws IOException {
        return type == null ? decodeAny(bytes, null) : explained(() -> decode(writerOf(bytes), bytes, type));
    }

    /** Whatever the entry holds. The hint, which may be null, serves a codec that needs a type. */
    public Object decodeAny(byte[] bytes, Class<?> hint) throws IOException {
        return explained(() -> {
            GuardCodec writer = writerOf(bytes);
            if (writer == codec && marksEntries()) {
                return decode(writer, bytes, Object.class);
            }
            boolean exact = hint != null && hint != Object.class && hint.getTypeParameters().length == 0;
            return exact ? decode(writer, bytes, hint) : decodeAsExpected(writer, bytes);
        });
    }

    /** The codec's name in the settings. */
    @Override
    public String toString() {
        return name;
    }

    /** Whether entries say by themselves what they hold, and which codec wrote them. */
    private boolean marksEntries() {
        return codec instanceof GraphCodec || codec instanceof SerializerCodec;
    }

    private GuardCodec writerOf(byte[] bytes) {
        boolean graph = GraphCodec.wrote(bytes);
        if (!graph && !SerializerCodec.wrote(bytes)) {
            return marksEntries() ? json : codec;
        }
        if (graph ? codec instanceof GraphCodec : codec instanceof SerializerCodec) {
            return codec;
        }
        throw new Refusal("another codec wrote the entry");
    }

    /** For a codec that needs a type: the entry is read if just one of the cache's types fits it. */
    private Object decodeAsExpected(GuardCodec writer, byte[] bytes) {
        List<Object> readings = new ArrayList<>();
        for (Type type : types) {
            try {
                Object reading = decode(writer, bytes, type);
                if (!readings.contains(reading)) {
                    readings.add(reading);
                }
            } catch (IOException | RuntimeException otherType) {
                // The next may fit.
            }
        }
        if (readings.size() != 1) {
            throw new Refusal("the entry's type is not known");
        }
        return readings.get(0);
    }

    /** The class of a collection does not say what is in it, but a type that the cache is known to hold may. */
    private Type typeOf(Object value) {
        if (marksEntries()) {
            return Object.class;
        }
        boolean generic = value instanceof Iterable
                || value instanceof Map
                || value.getClass().getTypeParameters().length > 0;
        return generic && types.size() == 1 ? types.iterator().next() : value.getClass();
    }

    private static Object decode(GuardCodec codec, byte[] bytes, Type type) throws IOException {
        Object value = codec.decode(bytes, type);
        if (value == null) {
            throw new Refusal("the entry holds no value");
        }
        DeclaredTypes.require(value, type);
        return value;
    }

    private static <T> T explained(Step<T> step) throws IOException {
        try {
            return step.run();
        } catch (IOException | RuntimeException | LinkageError | StackOverflowError failure) {
            Throwable cause = failure;
            while (!(cause instanceof Refusal) && cause.getCause() != null) {
                cause = cause.getCause();
            }
            throw new IOException(
                    cause instanceof Refusal
                            ? cause.getMessage()
                            : "its codec threw " + cause.getClass().getName(),
                    failure);
        }
    }

    private interface Step<T> {
        T run() throws IOException;
    }
}
