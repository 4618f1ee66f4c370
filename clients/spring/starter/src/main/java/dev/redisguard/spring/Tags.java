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
            flat.add(text(tags, "tag"));
        }
        return flat;
    }

    /** The text of most objects is not the same each time, and a purge would miss. */
    static String text(Object value, String role) {
        if (value instanceof CharSequence
                || value instanceof Number
                || value instanceof Enum
                || value instanceof UUID) {
            return value.toString();
        }
        throw new IllegalArgumentException("A " + role + " must be text, a number, an enum or a UUID, not "
                + (value == null ? "null" : "a " + value.getClass().getName()));
    }
}
