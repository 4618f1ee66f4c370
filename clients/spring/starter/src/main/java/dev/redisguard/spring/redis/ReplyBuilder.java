package dev.redisguard.spring.redis;

import java.util.ArrayList;
import java.util.List;

/** Puts a reply together from its items, in the order that they arrive. */
final class ReplyBuilder {

    private record Array(List<Object> items, int length, Array parent) {}

    private Array unfinished;
    private Object reply;

    /** Starts an array. A negative length stands for null. */
    void open(int length) {
        if (length > 0) {
            unfinished = new Array(new ArrayList<>(length), length, unfinished);
        } else {
            add(length == 0 ? List.of() : null);
        }
    }

    void add(Object item) {
        Array array = unfinished;
        if (array == null) {
            reply = item;
            return;
        }
        array.items.add(item);
        if (array.items.size() == array.length) {
            unfinished = array.parent;
            add(array.items);
        }
    }

    boolean isWhole() {
        return unfinished == null;
    }

    Object reply() {
        return reply;
    }
}
