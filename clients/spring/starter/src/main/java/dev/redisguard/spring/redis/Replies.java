package dev.redisguard.spring.redis;

import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Reads replies, which are bytes, longs, nulls and lists of them. A map is a flat list, as in RESP2. */
public final class Replies {

    private Replies() {}

    public static String text(Object reply) {
        return reply == null ? null : new String((byte[]) reply, StandardCharsets.UTF_8);
    }

    public static boolean isOk(Object reply) {
        return "OK".equals(text(reply));
    }

    public static Map<String, Object> map(Object reply) {
        Map<String, Object> map = new HashMap<>();
        if (reply instanceof List<?> pairs) {
            for (int i = 0; i < pairs.size(); i += 2) {
                map.put(text(pairs.get(i)), pairs.get(i + 1));
            }
        }
        return map;
    }
}
