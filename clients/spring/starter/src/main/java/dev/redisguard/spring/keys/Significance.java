package dev.redisguard.spring.keys;

import dev.redisguard.spring.values.Layout;
import java.lang.reflect.AnnotatedElement;
import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import org.springframework.util.ReflectionUtils;

/**
 * Finds the fields that make an argument what it is: all that are set, less those that its class has chosen to ignore,
 * such as a trace id or a cached hash. To see whether {@code equals} and {@code toString} ignore a field, it clears
 * that field in a copy.
 *
 * <p>An {@code equals} is no such choice about the fields of a superclass or a subclass, which its author may never
 * have seen: Lombok's {@code @Data} leaves them out. An entity's is, since an entity is its id.
 */
final class Significance {

    private final Object argument;
    private final Layout layout;
    private final boolean isEntity;
    private Object copy;
    private String text;

    private Significance(Object argument, List<Field> set) {
        this.argument = argument;
        layout = Layout.of(argument.getClass());
        isEntity = set.stream().anyMatch(Significance::isId);
    }

    static List<Field> fields(Object argument) {
        List<Field> set = Layout.of(argument.getClass()).allFields().stream()
                .filter(field -> !Objects.equals(unset(field), ReflectionUtils.getField(field, argument)))
                .toList();
        Significance significance = new Significance(argument, set);
        List<Field> kept = set.stream().filter(significance::matters).toList();
        // An example to search by has no id yet, and is all in its other fields.
        return kept.isEmpty() ? set : kept;
    }

    private boolean matters(Field field) {
        boolean mayBeIgnored = isEntity
                ? !isId(field) && (layout.hasEquals() || layout.hasToString())
                : layout.hasEquals()
                        && (field.getDeclaringClass() == layout.equalsOwner()
                                || Modifier.isTransient(field.getModifiers()));
        return !mayBeIgnored || layout.hasClosedState() || isNoticed(field);
    }

    private boolean isNoticed(Field field) {
        if (copy == null) {
            copy = layout.blank();
            layout.allFields().forEach(this::restore);
        }
        ReflectionUtils.setField(field, copy, unset(field));
        try {
            if (layout.hasEquals() && !argument.equals(copy)) {
                return true;
            }
            if (text == null && layout.hasToString()) {
                text = withoutIdentity(argument);
            }
            return text != null && !text.equals(withoutIdentity(copy));
        } catch (RuntimeException needsTheField) {
            return true;
        } finally {
            restore(field);
        }
    }

    private void restore(Field field) {
        ReflectionUtils.setField(field, copy, ReflectionUtils.getField(field, argument));
    }

    private static String withoutIdentity(Object object) {
        return object.toString().replace(Integer.toHexString(System.identityHashCode(object)), "");
    }

    static Object unset(Field field) {
        return field.getType().isPrimitive() ? Array.get(Array.newInstance(field.getType(), 1), 0) : null;
    }

    private static boolean isId(AnnotatedElement field) {
        return Arrays.stream(field.getAnnotations())
                .map(annotation -> annotation.annotationType().getSimpleName())
                .anyMatch(name -> name.equals("Id") || name.equals("EmbeddedId"));
    }
}
