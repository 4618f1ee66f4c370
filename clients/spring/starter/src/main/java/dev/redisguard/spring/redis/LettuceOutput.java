package dev.redisguard.spring.redis;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;

/** Collects any reply in the form that {@link Replies} reads. */
final class LettuceOutput extends CommandOutput<byte[], byte[], Object> {

    private record Array(List<Object> items, int length, Array parent) {}

    private Array unfinished;

    LettuceOutput() {
        super(ByteArrayCodec.INSTANCE, null);
    }

    @Override
    public void set(ByteBuffer bytes) {
        add(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long integer) {
        add(integer);
    }

    @Override
    public void multi(int length) {
        if (length > 0) {
            unfinished = new Array(new ArrayList<>(length), length, unfinished);
        } else {
            add(length == 0 ? List.of() : null);
        }
    }

    private void add(Object item) {
        Array array = unfinished;
        if (array == null) {
            output = item;
            return;
        }
        array.items.add(item);
        if (array.items.size() == array.length) {
            unfinished = array.parent;
            add(array.items);
        }
    }
}
