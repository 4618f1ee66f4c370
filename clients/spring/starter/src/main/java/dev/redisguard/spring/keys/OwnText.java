package dev.redisguard.spring.keys;

import dev.redisguard.spring.values.Layout;
import java.lang.reflect.Field;
import java.time.temporal.TemporalAccessor;
import java.time.temporal.TemporalAmount;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.Currency;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.regex.Pattern;
import org.springframework.core.convert.ConversionException;
import org.springframework.core.convert.ConversionService;
import org.springframework.core.convert.support.DefaultConversionService;
import org.springframework.util.ReflectionUtils;

/**
 * Decides whether an argument's {@code toString} can be its id, as it is in Spring's own cache. Applications count on
 * that when they evict by a string that they build. It can if no other state of the argument has the same text.
 */
final class OwnText {

    private static final Set<String> KNOWN_TO_BE_WHOLE =
            Set.of("org.springframework.data.domain.PageRequest", "org.springframework.data.domain.Sort");

    private static final List<Class<?>> SCALARS = List.of(
            String.class,
            Number.class,
            Boolean.class,
            Character.class,
            UUID.class,
            Locale.class,
            Currency.class,
            TemporalAccessor.class,
            TemporalAmount.class);

    private static final ConversionService PARSERS = DefaultConversionService.getSharedInstance();
    private static final int MAX_DEPTH = 3;

    /** An identity hash, as Object and many builders of text print it. */
    private static final Pattern HASH = Pattern.compile("@\\p{XDigit}{1,8}(?![\\w.-])");

    /** Takes the place of a value that has been found in the text. */
    private static final String FOUND = "\0";

    private final List<String> values = new ArrayList<>();
    private final List<String> freeTexts = new ArrayList<>();

    /** Need not be shown, but must not pass for a value that is left out. */
    private final List<String> zeros = new ArrayList<>();

    private OwnText() {}

    /** Null if its text will not do. */
    static String of(Object argument) {
        if (!Layout.of(argument.getClass()).hasToString()) {
            return null;
        }
        if (KNOWN_TO_BE_WHOLE.contains(argument.getClass().getName())
                || Layout.of(argument.getClass()).isProtobuf()) {
            return argument.toString();
        }
        OwnText own = new OwnText();
        String text = own.collect(argument, MAX_DEPTH) ? argument.toString() : null;
        if (text != null && !HASH.matcher(text).find() && own.isShownBy(text)) {
            return text;
        }
        return parsesBack(argument) ? argument.toString() : null;
    }

    /** False at a value whose text is not the same everywhere, such as a set or a date. */
    private boolean collect(Object holder, int depth) {
        for (Field field : Layout.of(holder.getClass()).storedFields()) {
            Object value = ReflectionUtils.getField(field, holder);
            if (field.getType().isPrimitive() && value.equals(Significance.unset(field))) {
                zeros.add(value.toString());
            }
        }
        return Significance.fields(holder).stream()
                .allMatch(field -> add(ReflectionUtils.getField(field, holder), depth));
    }

    private boolean add(Object value, int depth) {
        if (value instanceof Enum<?> constant) {
            return values.add(constant.name());
        }
        if (!Layout.isJdk(value.getClass())) {
            return depth > 0 && !isContainer(value) && collect(value, depth - 1);
        }
        if (value instanceof String || value instanceof Character) {
            freeTexts.add(value.toString());
        }
        return SCALARS.stream().anyMatch(type -> type.isInstance(value)) && values.add(value.toString());
    }

    private static boolean isContainer(Object value) {
        return value instanceof Iterable
                || value instanceof Map
                || value.getClass().isArray()
                || Layout.of(value.getClass()).hasClosedState();
    }

    /** Each value has a place of its own in the text, and none could be mistaken for what stands between them. */
    private boolean isShownBy(String text) {
        if (text.contains(FOUND) || freeTexts.contains("null") || freeTexts.contains("")) {
            return false;
        }
        StringBuilder frame = new StringBuilder(text);
        values.sort(Comparator.comparingInt(String::length).reversed());
        zeros.forEach(zero -> take(frame, zero));
        if (!values.stream().allMatch(value -> take(frame, value))) {
            return false;
        }
        return frame.indexOf(FOUND + FOUND) < 0 && freeTexts.stream().noneMatch(free -> blursInto(frame, free));
    }

    /** Marks the first place where a value stands as whole words, and not as the name of a field. */
    private static boolean take(StringBuilder frame, String value) {
        for (int at = frame.indexOf(value); at >= 0; at = frame.indexOf(value, at + 1)) {
            int end = at + value.length();
            String next = frame.substring(end, Math.min(end + 2, frame.length()));
            boolean isLabel = next.startsWith("=") || next.equals(": ");
            if (!isLabel && !isWordAt(frame, at - 1) && !isWordAt(frame, end)) {
                frame.replace(at, end, FOUND);
                return true;
            }
        }
        return false;
    }

    private static boolean isWordAt(StringBuilder frame, int index) {
        return index >= 0 && index < frame.length() && Character.isLetterOrDigit(frame.charAt(index));
    }

    /** With labels, only another label could move a border. Without, any separator could. */
    private static boolean blursInto(StringBuilder frame, String free) {
        if (frame.indexOf("=") >= 0) {
            return free.contains("=");
        }
        return free.chars().anyMatch(c -> !Character.isLetterOrDigit(c) && frame.indexOf(Character.toString(c)) >= 0);
    }

    /** As an id that has {@code of(String)} or a constructor from its text does. */
    private static boolean parsesBack(Object argument) {
        Class<?> type = argument.getClass();
        if (!Layout.of(type).hasEquals() || !PARSERS.canConvert(String.class, type)) {
            return false;
        }
        try {
            Object parsed = PARSERS.convert(argument.toString(), type);
            return argument.equals(parsed)
                    && Significance.fields(argument).stream()
                            .allMatch(field ->
                                    field.getDeclaringClass() == Layout.of(type).equalsOwner());
        } catch (ConversionException notItsText) {
            return false;
        }
    }
}
