package dev.redisguard.spring.keys;

import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.function.Function;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.util.Assert;

/** The ids of one cache. */
public final class Ids {

    /** The server's limit is 64 KiB for the whole key. */
    private static final int MAX_KEY_BYTES = 64 * 1024;

    /** How the ids start of text that cannot stand as it is. */
    public static final List<String> RESPELT = List.of("[\\text,", "[\\chars,", "[\\long,");

    private static final int DIGEST_BYTES = 16;

    private final Namesakes namesakes;
    private final Function<Object, String> converter;

    /** {@code converter} gives the application's own text for an object, or null. */
    public Ids(Namesakes namesakes, Function<Object, String> converter) {
        this.namesakes = namesakes;
        this.converter = converter;
    }

    /** The id of an argument, to follow this prefix. */
    public String of(String prefix, Object argument) throws Unspellable {
        Assert.notNull(argument, "A cache key must not be null");
        String id = new Spelling(namesakes, converter).whole(argument);
        boolean tooLong = prefix.length() + id.length() > MAX_KEY_BYTES / 3
                && (prefix + id).getBytes(StandardCharsets.UTF_8).length > MAX_KEY_BYTES;
        return tooLong ? "[\\long," + digest(id) + "]" : id;
    }

    /** How the ids start that have more arguments after these, as a method's own or as a list. */
    public List<String> starts(List<?> leading) throws Unspellable {
        List<Object> longer = new ArrayList<>(leading);
        longer.add(0);
        return Stream.of(new SimpleKey(longer.toArray()), longer)
                .map(key -> new Spelling(namesakes, converter).whole(key))
                .map(id -> id.substring(0, id.length() - "0]".length()))
                .toList();
    }

    /** In lowercase hex. */
    public static String sha256(byte[] bytes) {
        try {
            return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(bytes));
        } catch (NoSuchAlgorithmException failure) {
            throw new IllegalStateException("Every JDK has SHA-256", failure);
        }
    }

    static String digest(String text) {
        return sha256(text.getBytes(StandardCharsets.UTF_8)).substring(0, 2 * DIGEST_BYTES);
    }

    /** An argument has nothing but its identity, as a lambda or a request has. */
    public static final class Unspellable extends RuntimeException {

        private static final long serialVersionUID = 1L;

        Unspellable(Class<?> type) {
            super(type.getName(), null, false, false);
        }
    }
}
