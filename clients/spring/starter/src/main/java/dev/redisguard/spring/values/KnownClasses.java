package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.Serializer;
import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.charset.Charset;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.sql.Timestamp;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.Collections;
import java.util.Date;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;
import java.util.OptionalLong;
import java.util.Set;
import java.util.UUID;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.util.LinkedCaseInsensitiveMap;

/**
 * Classes that JDK serialization would store slowly or not at all, each for that exact class and no subclass. Entries
 * refer to them by their place in this order, so new ones go last.
 */
final class KnownClasses {

    private final GraphKryo kryo;

    private KnownClasses(GraphKryo kryo) {
        this.kryo = kryo;
    }

    static void registerIn(GraphKryo kryo) {
        KnownClasses known = new KnownClasses(kryo);
        known.leaves();
        known.mutableContainers();
        known.fixedContainers();
    }

    private void leaves() {
        add(String.class, this::writeText, KnownClasses::readText);
        sized(byte[].class, char[].class, short[].class, int[].class, long[].class);
        sized(float[].class, double[].class, boolean[].class, BigInteger.class, BigDecimal.class);
        builtIn(Date.class, java.sql.Date.class, java.sql.Time.class, Duration.class);
        builtIn(Instant.class, LocalDate.class, LocalTime.class, LocalDateTime.class, OffsetDateTime.class);
        builtIn(OptionalInt.class, OptionalLong.class, OptionalDouble.class, Charset.class);
        // Kryo's own drop the nanoseconds, and the offset that tells the two passes of a repeated hour apart.
        parts(
                Timestamp.class,
                (Timestamp time) -> new Object[] {time.toInstant()},
                parts -> Timestamp.from((Instant) parts[0]));
        parts(
                ZonedDateTime.class,
                (ZonedDateTime time) ->
                        new Object[] {time.toInstant(), time.getZone().getId()},
                parts -> ((Instant) parts[0]).atZone(ZoneId.of((String) parts[1])));
        add(
                UUID.class,
                (Output output, UUID id) -> {
                    output.writeLong(id.getMostSignificantBits());
                    output.writeLong(id.getLeastSignificantBits());
                },
                input -> new UUID(input.readLong(), input.readLong()));
        parts(Path.class, (Path path) -> new Object[] {path.toString()}, parts -> Path.of((String) parts[0]));
        parts(Object.class, lock -> new Object[0], none -> new Object());
        add(Class.class, kryo.names::write, kryo.names::read);
    }

    private void mutableContainers() {
        add(ArrayList.class, this::writeItems, input -> {
            List<Object> list = kryo.references.publish(new ArrayList<>());
            list.addAll(Arrays.asList(kryo.readAll(input)));
            return list;
        });
        add(HashSet.class, this::writeItems, input -> readSet(input, new HashSet<>()));
        add(LinkedHashSet.class, this::writeItems, input -> readSet(input, new LinkedHashSet<>()));
        add(HashMap.class, this::writeEntries, input -> readMap(input, new HashMap<>()));
        add(
                LinkedHashMap.class,
                (Output output, Map<Object, Object> map) -> {
                    output.writeBoolean(isInAccessOrder(map));
                    writeEntries(output, map);
                },
                input -> readMap(input, new LinkedHashMap<>(16, 0.75f, input.readBoolean())));
        add(
                LinkedCaseInsensitiveMap.class,
                (Output output, Map<String, Object> row) -> {
                    output.writeString(
                            ((LinkedCaseInsensitiveMap<?>) row).getLocale().toLanguageTag());
                    writeEntries(output, row);
                },
                input -> readMap(input, new LinkedCaseInsensitiveMap<>(Locale.forLanguageTag(input.readString()))));
    }

    private void fixedContainers() {
        parts(
                Optional.class,
                (Optional<?> optional) -> optional.stream().toArray(),
                parts -> Stream.of(parts).findAny());
        items(Collections.emptyList(), none -> Collections.emptyList());
        items(Collections.emptySet(), none -> Collections.emptySet());
        items(Collections.singletonList(1), items -> Collections.singletonList(items[0]));
        items(Arrays.asList(1, 2), Arrays::asList);
        items(List.of(1), List::of);
        items(List.of(), items -> Stream.of(items).toList());
        items(Set.of(1), Set::of);
        items(Set.of(), Set::of);
        add(Collections.unmodifiableList(new ArrayList<>()).getClass(), this::writeItems, input -> {
            List<Object> items = new ArrayList<>();
            List<Object> view = kryo.references.publish(Collections.unmodifiableList(items));
            items.addAll(Arrays.asList(kryo.readAll(input)));
            return view;
        });
    }

    private void builtIn(Class<?>... types) {
        for (Class<?> type : types) {
            kryo.register(type, kryo.builtIn(type));
        }
    }

    /** Kryo's serializers that start with a length, and would believe any. */
    @SuppressWarnings("unchecked")
    private void sized(Class<?>... types) {
        for (Class<?> type : types) {
            Serializer<Object> own = (Serializer<Object>) kryo.builtIn(type);
            add(type, (Output output, Object object) -> own.write(kryo, output, object), input -> {
                int start = input.position();
                EntryInput.checked(input, input.readVarInt(true) - 1);
                input.setPosition(start);
                return own.read(kryo, input, type);
            });
        }
    }

    private <T> void add(Class<?> type, BiConsumer<Output, T> writer, Function<Input, T> reader) {
        kryo.register(type, new Simple<>(writer, reader));
    }

    private <T> void parts(Class<?> type, Function<T, Object[]> split, Function<Object[], T> join) {
        add(
                type,
                (Output output, T object) -> kryo.writeAll(output, split.apply(object)),
                input -> join.apply(kryo.readAll(input)));
    }

    private void items(Collection<?> sample, Function<Object[], Collection<?>> join) {
        parts(sample.getClass(), Collection::toArray, join);
    }

    /** UTF-8, which is much quicker to read than Kryo's own form. That is kept for what UTF-8 cannot carry. */
    private void writeText(Output output, String text) {
        byte[] bytes = text.getBytes(StandardCharsets.UTF_8);
        boolean exact = new String(bytes, StandardCharsets.UTF_8).equals(text);
        output.writeBoolean(exact);
        if (exact) {
            output.writeVarInt(bytes.length, true);
            output.writeBytes(bytes);
        } else {
            output.writeString(text);
        }
    }

    private static String readText(Input input) {
        if (!input.readBoolean()) {
            return input.readString();
        }
        int length = EntryInput.count(input);
        String text = new String(input.getBuffer(), input.position(), length, StandardCharsets.UTF_8);
        input.skip(length);
        return text;
    }

    private void writeItems(Output output, Collection<?> items) {
        kryo.writeAll(output, items.toArray());
    }

    private void writeEntries(Output output, Map<?, ?> map) {
        List<Object> pairs = new ArrayList<>(2 * map.size());
        map.forEach((key, value) -> Collections.addAll(pairs, key, value));
        writeItems(output, pairs);
    }

    private Set<Object> readSet(Input input, Set<Object> set) {
        kryo.references.publish(set);
        Object[] items = kryo.readAll(input);
        kryo.references.fillHashed(() -> {
            set.clear();
            Collections.addAll(set, items);
        });
        return set;
    }

    @SuppressWarnings("unchecked")
    private <K> Map<K, Object> readMap(Input input, Map<K, Object> map) {
        kryo.references.publish(map);
        Object[] pairs = kryo.readAll(input);
        kryo.references.fillHashed(() -> {
            map.clear();
            for (int i = 0; i < pairs.length; i += 2) {
                map.put((K) pairs[i], pairs[i + 1]);
            }
        });
        return map;
    }

    /** No method tells, but a clone behaves the same. */
    @SuppressWarnings("unchecked")
    private static boolean isInAccessOrder(Map<Object, Object> map) {
        Map<Object, Object> probe = (Map<Object, Object>) ((LinkedHashMap<?, ?>) map).clone();
        probe.clear();
        probe.put(1, 1);
        probe.put(2, 2);
        probe.get(1);
        return probe.keySet().iterator().next().equals(2);
    }
}
