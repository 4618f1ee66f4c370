package dev.redisguard.spring.values;

import java.lang.reflect.Field;
import java.lang.reflect.Type;
import java.util.Collection;
import java.util.Map;
import java.util.Optional;
import org.springframework.core.ResolvableType;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Finds an entry that its reader could not use, as after a deploy in which a method came to return another type. */
final class DeclaredTypes {

    private static final int MAX_DEPTH = 6;

    private DeclaredTypes() {}

    static void require(Object value, Type type) {
        Class<?> raw = type instanceof Class<?> plain
                ? plain
                : ResolvableType.forType(type).toClass();
        if (!ClassUtils.isAssignableValue(raw, value)) {
            throw mismatch(value, type);
        }
    }

    /** Also looks at what the type's arguments stand for, by the first item of each collection. */
    static void requireInDepth(Object value, Type type) {
        if (!(type instanceof Class) && !fits(value, ResolvableType.forType(type), MAX_DEPTH)) {
            throw mismatch(value, type);
        }
    }

    private static boolean fits(Object value, ResolvableType type, int depth) {
        if (value == null || depth == 0) {
            return true;
        }
        return ClassUtils.isAssignableValue(type.toClass(), value)
                && (!type.hasGenerics() || contentFits(value, type, depth - 1));
    }

    private static boolean contentFits(Object value, ResolvableType type, int depth) {
        if (value instanceof Optional<?> optional) {
            return fits(optional.orElse(null), type.getGeneric(0), depth);
        }
        if (value instanceof Map<?, ?> map && Layout.of(value.getClass()).needsJdkStream()) {
            return firstFits(map.keySet(), type.asMap().getGeneric(0), depth)
                    && firstFits(map.values(), type.asMap().getGeneric(1), depth);
        }
        if (value instanceof Collection<?> items && Layout.of(value.getClass()).needsJdkStream()) {
            return firstFits(items, type.as(Iterable.class).getGeneric(0), depth);
        }
        ResolvableType actual = asImplementedBy(value.getClass(), type);
        for (Field field : Layout.of(value.getClass()).storedFields()) {
            boolean generic = !(field.getGenericType() instanceof Class);
            if (generic
                    && !fits(ReflectionUtils.getField(field, value), ResolvableType.forField(field, actual), depth)) {
                return false;
            }
        }
        return true;
    }

    /** {@code PageImpl<User>} for {@code Page<User>}, where a class's one parameter can only be its supertype's. */
    private static ResolvableType asImplementedBy(Class<?> actual, ResolvableType type) {
        boolean passesItOn = actual.getTypeParameters().length == 1
                && type.getGenerics().length == 1
                && ResolvableType.forClassWithGenerics(actual, Void.class)
                                .as(type.toClass())
                                .resolveGeneric(0)
                        == Void.class;
        return passesItOn ? ResolvableType.forClassWithGenerics(actual, type.getGenerics()) : type;
    }

    private static boolean firstFits(Collection<?> items, ResolvableType type, int depth) {
        return items.isEmpty() || fits(items.iterator().next(), type, depth);
    }

    private static Refusal mismatch(Object value, Type type) {
        return new Refusal("it comes back as a " + value.getClass().getName() + " that is no " + type.getTypeName());
    }
}
