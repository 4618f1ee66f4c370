package dev.redisguard.spring.values;

import java.io.Serializable;
import java.util.AbstractMap;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import org.springframework.util.ReflectionUtils;

/** What is stored in place of an object that is only a view or a proxy. */
final class StandIns {

    private StandIns() {}

    /** The object itself, if it needs no stand-in. */
    static Object of(Object object) {
        if (!(object instanceof Serializable)) {
            return Layout.isJdk(object.getClass()) ? copyOfView(object) : object;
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
}
