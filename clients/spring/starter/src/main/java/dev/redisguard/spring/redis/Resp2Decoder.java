package dev.redisguard.spring.redis;

import io.netty.buffer.ByteBuf;
import io.netty.channel.ChannelHandlerContext;
import io.netty.handler.codec.ByteToMessageDecoder;
import io.netty.handler.codec.DecoderException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.function.Consumer;

/** Reads RESP2 replies in the form that {@link Replies} reads. Netty's own decoder is in a jar that Redisson lacks. */
final class Resp2Decoder extends ByteToMessageDecoder {

    private static final int LINE_END = 2;

    private final ReplyBuilder builder = new ReplyBuilder();
    private final Consumer<Object> replies;

    Resp2Decoder(Consumer<Object> replies) {
        this.replies = replies;
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable failure) {
        context.close();
    }

    /** Takes one item at a time, and only once all of it has come. */
    @Override
    protected void decode(ChannelHandlerContext context, ByteBuf in, List<Object> out) {
        int lineLength = in.bytesBefore((byte) '\n') + 1;
        if (lineLength == 0) {
            return;
        }
        byte kind = in.getByte(in.readerIndex());
        String line = in.toString(in.readerIndex() + 1, lineLength - 1 - LINE_END, StandardCharsets.UTF_8);
        int bulkLength = kind == '$' ? Integer.parseInt(line) : -1;
        if (bulkLength >= 0 && in.readableBytes() < lineLength + bulkLength + LINE_END) {
            return;
        }
        in.skipBytes(lineLength);
        switch (kind) {
            case '+' -> builder.add(line.getBytes(StandardCharsets.UTF_8));
            case '-' -> builder.add(new ErrorReply(line));
            case ':' -> builder.add(Long.parseLong(line));
            case '$' -> builder.add(bulkLength < 0 ? null : bulk(in, bulkLength));
            case '*' -> builder.open(Integer.parseInt(line));
            default -> throw new DecoderException("Redis sent something that is not RESP2");
        }
        if (builder.isWhole()) {
            replies.accept(builder.reply());
        }
    }

    private static byte[] bulk(ByteBuf in, int length) {
        byte[] bytes = new byte[length];
        in.readBytes(bytes).skipBytes(LINE_END);
        return bytes;
    }
}
