package dev.redisguard.spring.redis;

import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** A command, and the key that decides which primary gets it. */
public final class Command {

    private final byte[] key;
    private final byte[] name;
    private final List<byte[]> arguments = new ArrayList<>();

    private Command(byte[] key, String name) {
        this.key = key;
        this.name = bytes(name);
    }

    /** A command whose first argument is its key. */
    public static Command on(String name, Object key) {
        byte[] bytes = bytes(key);
        return new Command(bytes, name).with(bytes);
    }

    /** A command for the primary of a key that is not its first argument. */
    public static Command near(Object key, String name) {
        return new Command(bytes(key), name);
    }

    /** A command for a given node. */
    public static Command of(String name, Object... arguments) {
        return new Command(null, name).with(arguments);
    }

    /** Appends bytes as they are, durations with their unit, and anything else as text. */
    public Command with(Object... more) {
        for (Object argument : more) {
            arguments.add(bytes(argument));
        }
        return this;
    }

    /** Appends an option, unless its value is null. */
    public Command option(String option, Object value) {
        return value == null ? this : with(option, value);
    }

    public long size() {
        return arguments.stream().mapToLong(argument -> argument.length).sum();
    }

    byte[] key() {
        return key;
    }

    byte[] name() {
        return name;
    }

    List<byte[]> arguments() {
        return arguments;
    }

    static byte[] bytes(Object argument) {
        if (argument instanceof byte[] bytes) {
            return bytes;
        }
        String text = argument instanceof Duration duration ? duration.toMillis() + "ms" : argument.toString();
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
