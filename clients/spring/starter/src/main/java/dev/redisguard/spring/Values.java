package dev.redisguard.spring;

import java.io.IOException;
import java.lang.reflect.Type;
import java.util.Collection;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;

/** Encodes and decodes the values of one cache. No class name is stored: the reader says what it expects. */
final class Values {

    private final String cache;
    private final GuardCodec codec;
    private final Set<Type> types = ConcurrentHashMap.newKeySet();

    Values(String cache, GuardCodec codec) {
        this.cache = cache;
        this.codec = codec;
    }

    /** Notes a type that this cache holds, for readers that name none. */
    void learn(Type type) {
        if (!types.contains(type)) {
            types.add(type);
        }
    }

    /** Null unless exactly one type has been seen. */
    Type onlyType() {
        return types.size() == 1 ? types.iterator().next() : null;
    }

    /**
     * Refuses a value that a hit would bring back as something else.
     *
     * @param type as declared, or null to go by the value
     */
    byte[] encode(Object value, Type type) {
        if (value == null) {
            return null;
        }
        try {
            if (type == null) {
                // The class of a generic value does not say what is in it.
                learn(
                        value instanceof Iterable || value instanceof Map || isGeneric(value)
                                ? Void.class
                                : value.getClass());
                return codec.encode(value, value.getClass());
            }
            byte[] bytes = codec.encode(value, type);
            checkSameClasses(value, codec.decode(bytes, type));
            return bytes;
        } catch (IOException | RuntimeException failure) {
            String declared = (type == null ? value.getClass() : type).getTypeName();
            throw new GuardException(
                    "Cache '" + cache + "' cannot store a " + value.getClass().getName() + " and read it back as "
                            + declared + ". Declare the exact type, give it a constructor that Jackson can call, list"
                            + " its subtypes with @JsonTypeInfo and @JsonSubTypes, or supply a GuardCodec bean.",
                    failure);
        }
    }

    Object decode(byte[] bytes, Type type) throws IOException {
        try {
            if (bytes == null) {
                return null;
            }
            Object value = codec.decode(bytes, type);
            if (value == null) {
                throw new IOException("The entry holds no value");
            }
            return value;
        } catch (RuntimeException failure) {
            throw new IOException(failure);
        }
    }

    private static boolean isGeneric(Object value) {
        return value.getClass().getTypeParameters().length > 0;
    }

    private static void checkSameClasses(Object value, Object copy) throws IOException {
        if (value instanceof Map<?, ?> map && copy instanceof Map<?, ?> copied) {
            checkSameClasses(map.keySet(), copied.keySet());
            checkSameClasses(map.values(), copied.values());
        } else if (value instanceof List<?> list && copy instanceof List<?> copied && list.size() == copied.size()) {
            Iterator<?> copies = copied.iterator();
            for (Object item : list) {
                checkSameClasses(item, copies.next());
            }
        } else if (!kinds(value).equals(kinds(copy))) {
            throw new IOException(kinds(value) + " came back as " + kinds(copy));
        }
    }

    /** The classes in a value, whatever collections hold them and in whatever order. */
    private static Set<Class<?>> kinds(Object value) {
        if (value instanceof Collection<?> items) {
            return items.stream().flatMap(item -> kinds(item).stream()).collect(Collectors.toSet());
        }
        if (value instanceof Optional<?> optional) {
            return kinds(optional.orElse(null));
        }
        return value == null ? Set.of() : Set.of(value instanceof Map ? Map.class : value.getClass());
    }
}
