package dev.redisguard.spring.values;

import java.lang.reflect.Field;
import java.net.URL;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.IdentityHashMap;
import java.util.Iterator;
import java.util.LinkedList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import org.springframework.util.ReflectionUtils;

/**
 * Compares a value with its copy, field by field. The value's own {@code equals} would not do: it is often missing, or
 * looks only at an id. No getter runs, and nothing lazy is loaded.
 */
final class Likeness {

    /** Pairs that are alike, or are being compared: in a cycle, that is all there is to know. */
    private final Map<Object, Object> assumed = new IdentityHashMap<>();

    private final List<Object> assumedInOrder = new ArrayList<>();
    private final Set<Class<?>> classes = new HashSet<>();
    private Field differing;

    private Likeness() {}

    /** Throws unless the two are alike, and gives the classes outside the JDK that the copy is made of. */
    static Set<Class<?>> require(Object value, Object copy) {
        Likeness likeness = new Likeness();
        if (!likeness.alike(value, copy)) {
            Field field = likeness.differing;
            throw new Refusal((field == null ? "it" : field.getDeclaringClass().getName() + "." + field.getName())
                    + " would come back different");
        }
        return likeness.classes;
    }

    private boolean alike(Object value, Object copy) {
        if (value == copy) {
            return true;
        }
        if (value == null || copy == null) {
            return false;
        }
        if (value instanceof CharSequence && Layout.isJdk(value.getClass()) || value instanceof URL) {
            return value.getClass() == copy.getClass() && value.toString().equals(copy.toString());
        }
        return assumed.get(copy) == value || assumeAndCompare(value, copy);
    }

    private boolean assumeAndCompare(Object value, Object copy) {
        int before = assumedInOrder.size();
        assumed.put(copy, value);
        assumedInOrder.add(copy);
        boolean alike = compare(value, copy);
        if (!alike) {
            List<Object> unfounded = assumedInOrder.subList(before, assumedInOrder.size());
            unfounded.forEach(assumed::remove);
            unfounded.clear();
        }
        return alike;
    }

    private boolean compare(Object value, Object copy) {
        boolean sameClass = value.getClass() == copy.getClass();
        Layout layout = Layout.of(value.getClass());
        if (!sameClass && isContainer(value) && isContainer(copy)) {
            return !layout.addsFieldsToJdkClass() && sameContent(value, copy);
        }
        Object standIn = sameClass && layout.writeReplace == null ? value : StandIns.of(value);
        if (standIn != null && standIn.getClass() != value.getClass()) {
            return alike(standIn, StandIns.of(copy));
        }
        return sameClass && sameState(layout, value, copy);
    }

    private boolean sameState(Layout layout, Object value, Object copy) {
        boolean hidden = layout.hasClosedState()
                || Layout.isJdk(value.getClass())
                || value.getClass().isArray();
        return (!hidden || sameContent(value, copy)) && sameFields(layout, value, copy);
    }

    private boolean sameFields(Layout layout, Object value, Object copy) {
        if (!Layout.isJdk(value.getClass()) && !value.getClass().isArray()) {
            classes.add(value.getClass());
        }
        for (Field field : layout.storedFields()) {
            if (!alike(ReflectionUtils.getField(field, value), ReflectionUtils.getField(field, copy))) {
                differing = differing == null ? field : differing;
                return false;
            }
        }
        return true;
    }

    /** Compares by what the JDK shows of its own classes. */
    private boolean sameContent(Object value, Object copy) {
        if (value instanceof Map<?, ?> map) {
            return copy instanceof Map<?, ?> other
                    && sameMembers(map.entrySet(), other.entrySet())
                    && findsKeys(map.keySet(), other.keySet());
        }
        if (value instanceof Set<?> set) {
            return copy instanceof Set<?> other && sameMembers(set, other) && findsKeys(set, other);
        }
        if (value instanceof Collection<?> items) {
            return copy instanceof Collection<?> other && !(copy instanceof Set) && sameOrder(items, other);
        }
        List<?> parts = parts(value);
        return parts != null ? sameOrder(parts, parts(copy)) : sameLeaf(value, copy);
    }

    private static List<?> parts(Object holder) {
        if (holder instanceof Object[] items) {
            return Arrays.asList(items);
        }
        if (holder instanceof Map.Entry<?, ?> entry) {
            return Arrays.asList(entry.getKey(), entry.getValue());
        }
        if (holder instanceof AtomicReference<?> reference) {
            return Arrays.asList(reference.get(), null);
        }
        return holder instanceof Optional<?> optional ? optional.stream().toList() : null;
    }

    private static boolean sameLeaf(Object value, Object copy) {
        if (value.getClass().isArray() || hasJdkEquals(value)) {
            return Objects.deepEquals(value, copy);
        }
        return !(value instanceof Number) || value.toString().equals(copy.toString());
    }

    private static boolean hasJdkEquals(Object object) {
        Layout layout = Layout.of(object.getClass());
        return layout.hasEquals() && Layout.isJdk(layout.equalsOwner());
    }

    private boolean sameOrder(Collection<?> items, Collection<?> copies) {
        if (copies == null || items.size() != copies.size()) {
            return false;
        }
        Iterator<?> next = copies.iterator();
        for (Object item : items) {
            if (!alike(item, next.next())) {
                return false;
            }
        }
        return true;
    }

    /** Pairs members by a hash that both sides share, since their order and their own hashes may differ. */
    private boolean sameMembers(Collection<?> members, Collection<?> copies) {
        Map<Integer, List<Object>> unmatched = new HashMap<>();
        for (Object copy : copies) {
            unmatched
                    .computeIfAbsent(roughHash(copy), hash -> new LinkedList<>())
                    .add(snapshot(copy));
        }
        for (Object member : members) {
            if (!removeLike(snapshot(member), unmatched.getOrDefault(roughHash(member), List.of()))) {
                return false;
            }
        }
        return members.size() == copies.size();
    }

    private boolean removeLike(Object member, List<Object> candidates) {
        Field before = differing;
        for (Iterator<Object> each = candidates.iterator(); each.hasNext(); ) {
            if (alike(member, each.next())) {
                each.remove();
                differing = before;
                return true;
            }
        }
        return false;
    }

    /** A map's entries are views, of a class that depends on the map. */
    private static Object snapshot(Object member) {
        return member instanceof Map.Entry<?, ?> ? parts(member) : member;
    }

    private static int roughHash(Object member) {
        if (member instanceof Map.Entry<?, ?> entry) {
            return roughHash(entry.getKey());
        }
        Object object = member == null ? null : StandIns.of(member);
        int hash = leafHash(object);
        if (object != null && !isContainer(object)) {
            for (Field field : Layout.of(object.getClass()).storedFields()) {
                hash = 31 * hash + leafHash(ReflectionUtils.getField(field, object));
            }
        }
        return hash;
    }

    private static int leafHash(Object leaf) {
        if (leaf instanceof Enum<?> constant) {
            return constant.ordinal();
        }
        return leaf instanceof Comparable && hasJdkEquals(leaf) ? leaf.hashCode() : 0;
    }

    /** A table that was filled with half-read keys has them in the wrong buckets. */
    private static boolean findsKeys(Set<?> keys, Set<?> copies) {
        return copies.stream().allMatch(copies::contains) || !keys.stream().allMatch(keys::contains);
    }

    private static boolean isContainer(Object object) {
        return object instanceof Collection || object instanceof Map;
    }
}
