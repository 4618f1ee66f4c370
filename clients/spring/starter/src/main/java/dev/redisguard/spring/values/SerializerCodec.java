package dev.redisguard.spring.values;

import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.LoadingCache;
import dev.redisguard.spring.GuardCodec;
import java.lang.reflect.Type;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.stream.Collectors;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.util.StringUtils;

/**
 * The application's {@code RedisSerializer}. Its bytes are followed by the versions of the classes in the value, their
 * length, and {@link #MARK}: most serializers would fill half an object from another version's entry.
 */
public final class SerializerCodec implements GuardCodec {

    /** No UTF-8 text holds C1, so JSON cannot end like this. The last byte is the format's version. */
    private static final byte[] MARK = {(byte) 0xC1, 'R', 'S', 1};

    private static final int TRAILER = Integer.BYTES + MARK.length;

    private final SerializationPair<Object> serializer;
    private final AllowedClasses classes;
    private final LoadingCache<String, Boolean> isCurrent =
            Caffeine.newBuilder().maximumSize(1000).build(this::isCurrent);

    public SerializerCodec(SerializationPair<Object> serializer, AllowedClasses classes) {
        this.serializer = serializer;
        this.classes = classes;
    }

    static boolean wrote(byte[] bytes) {
        int end = bytes.length;
        return end >= TRAILER && Arrays.equals(bytes, end - MARK.length, end, MARK, 0, MARK.length);
    }

    /** It reads the value back to find its classes, and so also checks all that {@link #decode} would. */
    @Override
    public byte[] encode(Object value, Type type) {
        ByteBuffer written = serializer.write(value);
        Object copy = serializer.read(written.duplicate());
        String names = Likeness.require(value, copy).stream()
                .map(SerializerCodec::version)
                .sorted()
                .collect(Collectors.joining(","));
        requireCurrent(names);
        DeclaredTypes.requireInDepth(copy, type);
        DeclaredTypes.require(copy, type);
        byte[] versions = names.getBytes(StandardCharsets.UTF_8);
        return ByteBuffer.allocate(written.remaining() + versions.length + TRAILER)
                .put(written)
                .put(versions)
                .putInt(versions.length)
                .put(MARK)
                .array();
    }

    @Override
    public Object decode(byte[] bytes, Type type) {
        int versionsLength = ByteBuffer.wrap(bytes).getInt(bytes.length - TRAILER);
        int valueLength = bytes.length - TRAILER - versionsLength;
        requireCurrent(new String(bytes, valueLength, versionsLength, StandardCharsets.UTF_8));
        Object value = serializer.read(ByteBuffer.wrap(Arrays.copyOf(bytes, valueLength)));
        DeclaredTypes.requireInDepth(value, type);
        return value;
    }

    private void requireCurrent(String versions) {
        if (!isCurrent.get(versions)) {
            throw new Refusal("the entry was written by another version of its class");
        }
    }

    private boolean isCurrent(String versions) {
        return StringUtils.commaDelimitedListToSet(versions).stream()
                .allMatch(version -> version.equals(version(classes.find(version.split("@")[0]))));
    }

    private static String version(Class<?> type) {
        return type.getName() + "@" + Long.toHexString(Layout.of(type).fingerprint());
    }
}
