package dev.redisguard.spring.values;

import java.io.Serializable;
import java.util.AbstractMap;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** What is stored in place of an object that is only a view or a proxy. */
final class StandIns {

    private StandIns() {}

    /** The object itself, if it needs no stand-in. */
    static Object of(Object object) {
        if (!(object instanceof Serializable)) {
            return Layout.isJdk(object.getClass()) ? copyOfView(object) : object;
        }
        if (Layout.of(object.getClass()).isProtobuf()) {
            return new Message(object.getClass(), (byte[]) invoke(object.getClass(), "toByteArray", object));
        }
        Object standIn = object;
        for (Class<?> replaced = null; standIn != null && standIn.getClass() != replaced; ) {
            replaced = standIn.getClass();
            Layout layout = Layout.of(replaced);
            if (layout.writeReplace != null) {
                standIn = ReflectionUtils.invokeMethod(layout.writeReplace, standIn);
            }
        }
        return standIn;
    }

    /** A sublist, or a map's keys, values or entries. */
    private static Object copyOfView(Object view) {
        if (view instanceof SortedSet<?> sorted) {
            return new TreeSet<>(sorted);
        }
        if (view instanceof Set<?> set) {
            return new LinkedHashSet<>(set);
        }
        if (view instanceof Collection<?> items) {
            return new ArrayList<>(items);
        }
        return view instanceof Map.Entry<?, ?> entry ? new AbstractMap.SimpleEntry<>(entry) : view;
    }

    private static Object invoke(Class<?> type, String method, Object target, Object... arguments) {
        Class<?>[] parameters = Arrays.stream(arguments).map(Object::getClass).toArray(Class<?>[]::new);
        return ReflectionUtils.invokeMethod(ClassUtils.getMethod(type, method, parameters), target, arguments);
    }

    /** Protobuf's own serial form names its class in a string, which the allow-list would never see. */
    private record Message(Class<?> type, byte[] bytes) implements Serializable {

        private Object readResolve() {
            if (!Layout.of(type).isProtobuf()) {
                throw new Refusal("the entry is damaged");
            }
            return invoke(type, "parseFrom", null, (Object) bytes);
        }
    }
}
