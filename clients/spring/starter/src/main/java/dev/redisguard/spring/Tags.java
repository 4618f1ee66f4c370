package dev.redisguard.spring;

import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.UUID;
import org.springframework.util.ObjectUtils;

/** Gives an entry's tags: text, collections of it at any depth, or null. */
interface Tags {

    Tags NONE = (id, value) -> null;

    Object of(Object id, Object value);

    static Set<String> flatten(Object tags) {
        Set<String> flat = new LinkedHashSet<>();
        if (tags instanceof Iterable<?> many) {
            many.forEach(each -> flat.addAll(flatten(each)));
        } else if (ObjectUtils.isArray(tags)) {
            return flatten(Arrays.asList(ObjectUtils.toObjectArray(tags)));
        } else if (tags != null) {
            flat.add(text(tags, "a tag must be text, a number, an enum or a UUID"));
        }
        return flat;
    }

    /** The text of most objects is not the same each time, and a purge would miss. */
    static String text(Object value, String rule) {
        if (value instanceof CharSequence
                || value instanceof Number
                || value instanceof Enum
                || value instanceof UUID) {
            return value.toString();
        }
        throw new WrongType(rule + ", not "
                + (value == null ? "null" : "a " + value.getClass().getName()));
    }

    /** Why tags could not be worked out, without the application's data. */
    static String explain(RuntimeException failure) {
        return failure instanceof WrongType
                ? failure.getMessage()
                : "it threw " + failure.getClass().getName();
    }

    /** A value cannot be a tag or a prefix. */
    final class WrongType extends IllegalArgumentException {

        private static final long serialVersionUID = 1L;

        WrongType(String message) {
            super(message);
        }
    }
}
