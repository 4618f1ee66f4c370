package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.sql.Timestamp;
import java.util.Arrays;
import java.util.Collection;
import java.util.Date;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ObjectUtils;
import org.springframework.util.ReflectionUtils;

/** Turns cache keys into text, so that keys of several parts never run together. */
final class Ids {

    private Ids() {}

    static String of(Object key) {
        Assert.notNull(key, "A cache key must not be null");
        if (key instanceof String text) {
            return text;
        }
        if (key instanceof Number) {
            return key.toString();
        }
        if (key instanceof Enum<?> constant) {
            return constant.name();
        }
        if (key instanceof Date date && !(key instanceof Timestamp)) {
            // Its toString drops the milliseconds and depends on the time zone.
            return Long.toString(date.getTime());
        }
        Stream<String> parts = parts(key);
        if (parts != null) {
            return (key instanceof Record ? key.getClass().getSimpleName() : "")
                    + parts.collect(Collectors.joining(",", "[", "]"));
        }
        if (ClassUtils.getMethod(key.getClass(), "toString").getDeclaringClass() == Object.class) {
            throw new IllegalArgumentException("A cache key of " + key.getClass() + " needs a toString method");
        }
        return key.toString();
    }

    private static Stream<String> parts(Object key) {
        if (key instanceof SimpleKey) {
            // It has no accessor, and its toString is the same for ("a, b", "c") and ("a", "b, c").
            return parts(new DirectFieldAccessor(key).getPropertyValue("params"));
        }
        if (key instanceof Record) {
            return Arrays.stream(key.getClass().getRecordComponents()).map(component -> {
                Method accessor = component.getAccessor();
                ReflectionUtils.makeAccessible(accessor);
                return part(ReflectionUtils.invokeMethod(accessor, key));
            });
        }
        if (key instanceof Map<?, ?> map) {
            return map.entrySet().stream()
                    .map(entry -> part(entry.getKey()) + "=" + part(entry.getValue()))
                    .sorted();
        }
        if (key instanceof Collection<?> items) {
            Stream<String> parts = items.stream().map(Ids::part);
            return key instanceof Set ? parts.sorted() : parts;
        }
        return key.getClass().isArray() ? parts(Arrays.asList(ObjectUtils.toObjectArray(key))) : null;
    }

    private static String part(Object part) {
        if (part == null) {
            return "\\0";
        }
        String text = of(part).replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=");
        return text.isEmpty() ? "\\e" : text;
    }
}
