package dev.redisguard.spring.keys;

import dev.redisguard.spring.keys.Ids.Unspellable;
import dev.redisguard.spring.values.Layout;
import java.io.Serializable;
import java.lang.reflect.Field;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.sql.Timestamp;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Calendar;
import java.util.Collection;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.util.ClassUtils;
import org.springframework.util.ObjectUtils;
import org.springframework.util.ReflectionUtils;

/** The spelling of one key. */
final class Spelling {

    private static final Field SIMPLE_KEY_PARTS = field(SimpleKey.class, "params");
    private static final Pattern RECORD_NAME = Pattern.compile("\\p{Lu}[\\p{L}\\d_$]*");
    private static final int MAX_DEPTH = 64;
    private static final int MAX_OBJECTS = 100_000;

    /** Escapes double with each level of nesting, so past this one a part is hashed. */
    private static final int ESCAPED_DEPTH = 8;

    private final Namesakes namesakes;
    private final Function<Object, String> converter;
    private final List<Object> path = new ArrayList<>(0);
    private Object whole;
    private int objects;

    Spelling(Namesakes namesakes, Function<Object, String> converter) {
        this.namesakes = namesakes;
        this.converter = converter;
    }

    String whole(Object key) {
        whole = key;
        if (!(key instanceof SimpleKey arguments)) {
            return of(key);
        }
        List<Object> parts = arguments(arguments);
        // Spring wraps a lone array, so that is the only way to pass one.
        return parts.size() == 1 && ObjectUtils.isArray(parts.get(0))
                ? "[" + escape(join("", parts(items(parts.get(0))))) + "]"
                : join("", parts(parts));
    }

    private String of(Object key) {
        if (key instanceof String text) {
            return text(text);
        }
        if (key instanceof Enum<?> constant) {
            return constant.name();
        }
        if (key instanceof Number && Layout.isJdk(key.getClass())) {
            return key.toString();
        }
        for (int i = 0; i < path.size(); i++) {
            if (path.get(i) == key) {
                return "[\\cycle," + (path.size() - i) + "]";
            }
        }
        if (path.size() == MAX_DEPTH) {
            throw new Unspellable(whole.getClass());
        }
        path.add(key);
        String text = compound(key);
        path.remove(path.size() - 1);
        return path.size() > ESCAPED_DEPTH ? "[\\deep," + Ids.digest(text) + "]" : text;
    }

    private String compound(Object key) {
        boolean jdk = Layout.isJdk(key.getClass());
        String converted = jdk || key instanceof SimpleKey ? null : converter.apply(key);
        if (converted != null) {
            return text(converted);
        }
        String content = content(key);
        if (content != null) {
            return Layout.of(key.getClass()).addsFieldsToJdkClass() ? digest(key, content) : content;
        }
        if (key instanceof Record) {
            return record(key);
        }
        return jdk ? jdkValue(key) : object(key);
    }

    /** Null unless it is a container. Those that are equal by their contract are spelt alike, whatever their class. */
    private String content(Object key) {
        if (key instanceof Map<?, ?> map) {
            Stream<String> pairs =
                    map.entrySet().stream().map(pair -> part(pair.getKey()) + "=" + part(pair.getValue()));
            return map.isEmpty() ? "[\\map]" : join("", pairs.sorted());
        }
        if (key instanceof Set<?> set) {
            return tagged("set", parts(set).sorted());
        }
        if (key instanceof Collection<?> items) {
            // Only a whole key could be mistaken for a method's arguments.
            return key == whole ? tagged("list", parts(items)) : join("", parts(items));
        }
        if (key instanceof SimpleKey arguments) {
            return tagged("arguments", parts(arguments(arguments)));
        }
        if (key instanceof Map.Entry<?, ?> entry) {
            return tagged("pair", parts(Arrays.asList(entry.getKey(), entry.getValue())));
        }
        return key.getClass().isArray() ? tagged("array", parts(items(key))) : null;
    }

    private String record(Object key) {
        Class<?> type = key.getClass();
        Stream<String> parts = Arrays.stream(type.getRecordComponents())
                .map(component -> part(ReflectionUtils.getField(field(type, component.getName()), key)));
        return namesakes.hasNamesake(type) ? tagged(type.getName(), parts) : join(type.getSimpleName(), parts);
    }

    private String jdkValue(Object key) {
        if (key instanceof Optional<?> optional) {
            return optional.map(value -> "Optional[" + of(value) + "]").orElse("Optional.empty");
        }
        // The text of these depends on the JVM's time zone, or leaves something out.
        if (key instanceof Timestamp time) {
            return time.toInstant().toString();
        }
        if (key instanceof Date date) {
            return Long.toString(date.getTime());
        }
        if (key instanceof Calendar time) {
            return tagged(
                    "calendar", parts(List.of(time.getTime(), time.getTimeZone().getID())));
        }
        if (key instanceof Pattern pattern) {
            return tagged("pattern", parts(List.of(pattern.pattern(), pattern.flags())));
        }
        Layout layout = Layout.of(key.getClass());
        boolean isValue = layout.hasEquals()
                || key instanceof CharSequence
                || key instanceof Serializable && !key.toString().contains("@");
        if (!isValue || !layout.hasToString()) {
            throw new Unspellable(key.getClass());
        }
        return text(key.toString());
    }

    private String object(Object key) {
        Object target = unproxied(key);
        Class<?> type = target.getClass();
        if (Proxy.isProxyClass(type) || type.isHidden() || type != ClassUtils.getUserClass(type)) {
            throw new Unspellable(type);
        }
        if (Layout.of(type).hasClosedState()) {
            return target instanceof Number ? target.toString() : digest(target, jdkValue(target));
        }
        String own = OwnText.of(target);
        boolean named = own != null && own.contains(type.getSimpleName()) && namesakes.hasNamesake(type);
        return own != null && !named ? text(own) : digest(target, "");
    }

    /** Fields may hold secrets, which have no place in a key's name. */
    private String digest(Object key, String content) {
        if (++objects > MAX_OBJECTS) {
            throw new Unspellable(whole.getClass());
        }
        StringBuilder state = new StringBuilder(content);
        for (Field field : Significance.fields(key)) {
            state.append(',').append(field.getDeclaringClass().getSimpleName()).append('.');
            state.append(field.getName()).append('=').append(part(ReflectionUtils.getField(field, key)));
        }
        return tagged(key.getClass().getName(), Stream.of(Ids.digest(state.toString())));
    }

    private Stream<String> parts(Collection<?> parts) {
        return parts.stream().map(this::part);
    }

    private String part(Object part) {
        return part == null ? "\\0" : escape(of(part));
    }

    /** Text that could pass for another kind of key is tagged, and so is text that UTF-8 cannot carry. */
    private static String text(String text) {
        if (hasLoneSurrogate(text)) {
            return tagged("chars", text.chars().mapToObj(Integer::toHexString));
        }
        int open = text.endsWith("]") ? text.indexOf('[') : -1;
        boolean likeRecord = open > 0
                && RECORD_NAME.matcher(text).region(0, open).matches()
                && text.replace("\\=", "").indexOf('=') < 0;
        return open == 0 || likeRecord ? tagged("text", Stream.of(escape(text))) : text;
    }

    private static boolean hasLoneSurrogate(String text) {
        for (int i = 0; i < text.length(); i++) {
            if (Character.isSurrogate(text.charAt(i))) {
                return !StandardCharsets.UTF_8.newEncoder().canEncode(text);
            }
        }
        return false;
    }

    private static String escape(String text) {
        return text.isEmpty()
                ? "\\e"
                : text.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=");
    }

    private static String tagged(String tag, Stream<String> parts) {
        return join("", Stream.concat(Stream.of("\\" + tag), parts));
    }

    private static String join(String name, Stream<String> parts) {
        return parts.collect(Collectors.joining(",", name + "[", "]"));
    }

    private static Object unproxied(Object key) {
        if (ReflectionUtils.findMethod(key.getClass(), "getHibernateLazyInitializer") == null) {
            return key;
        }
        return call(call(key, "getHibernateLazyInitializer"), "getImplementation");
    }

    private static Object call(Object target, String method) {
        return ReflectionUtils.invokeMethod(ClassUtils.getMethod(target.getClass(), method), target);
    }

    /** It has no accessor, and its toString is the same for ("a, b", "c") and ("a", "b, c"). */
    private static List<Object> arguments(SimpleKey key) {
        return items(ReflectionUtils.getField(SIMPLE_KEY_PARTS, key));
    }

    private static List<Object> items(Object array) {
        return Arrays.asList(ObjectUtils.toObjectArray(array));
    }

    private static Field field(Class<?> type, String name) {
        return Layout.of(type).allFields().stream()
                .filter(field -> field.getName().equals(name))
                .findAny()
                .orElseThrow(() -> new Unspellable(type));
    }
}
