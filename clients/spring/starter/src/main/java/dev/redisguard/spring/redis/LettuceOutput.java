package dev.redisguard.spring.redis;

import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import java.nio.ByteBuffer;

/** Collects any reply in the form that {@link Replies} reads. */
final class LettuceOutput extends CommandOutput<byte[], byte[], Object> {

    private final ReplyBuilder builder = new ReplyBuilder();

    LettuceOutput() {
        super(ByteArrayCodec.INSTANCE, null);
    }

    @Override
    public void set(ByteBuffer bytes) {
        builder.add(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long integer) {
        builder.add(integer);
    }

    @Override
    public void multi(int length) {
        builder.open(length);
    }

    @Override
    public Object get() {
        return builder.reply();
    }
}
