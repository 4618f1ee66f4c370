package dev.redisguard.spring.redis;

import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.SimpleChannelInboundHandler;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.redisson.client.RedisClient;

/**
 * A connection that Redisson has opened and logged in. From then on it speaks RESP2 by itself: Redisson's handlers
 * would reconnect, which loses a lease, and know only the replies of their own commands.
 */
final class RedissonLink implements MessageLink {

    private static final Resp2Decoder.Reply CLOSED = new Resp2Decoder.Reply(null);

    private final Channel channel;
    private final BlockingQueue<Resp2Decoder.Reply> replies = new LinkedBlockingQueue<>();
    private volatile boolean closed;

    RedissonLink(RedisClient client) {
        try {
            channel = client.connectAsync().toCompletableFuture().join().getChannel();
        } catch (RuntimeException failure) {
            throw new RedisDownException("Cannot connect to Redis", failure);
        }
        channel.pipeline().toMap().values().stream()
                .filter(handler -> handler.getClass().getName().startsWith("org.redisson."))
                .forEach(channel.pipeline()::remove);
        channel.pipeline().addLast(new Resp2Decoder(), new Inbox());
        channel.closeFuture().addListener(ended -> replies.add(CLOSED));
    }

    @Override
    public List<Object> send(List<Command> commands, Duration timeout) {
        long deadline = System.nanoTime() + timeout.toNanos();
        ByteBuf buffer = channel.alloc().buffer();
        commands.forEach(command -> write(command, buffer));
        channel.writeAndFlush(buffer);
        List<Object> received = new ArrayList<>(commands.size());
        commands.forEach(command -> received.add(next(deadline)));
        return received;
    }

    @Override
    public void post(Command command) {
        channel.writeAndFlush(write(command, channel.alloc().buffer()));
    }

    @Override
    public Object receive(Duration timeout) {
        return next(System.nanoTime() + timeout.toNanos());
    }

    @Override
    public boolean isOpen() {
        return !closed && channel.isActive();
    }

    @Override
    public void close() {
        closed = true;
        channel.close();
    }

    private Object next(long deadline) {
        Resp2Decoder.Reply reply = poll(deadline);
        if (reply == null || reply == CLOSED) {
            close();
            throw new RedisDownException("Redis did not answer", reply == null ? new TimeoutException() : null);
        }
        return reply.content();
    }

    private Resp2Decoder.Reply poll(long deadline) {
        try {
            return replies.poll(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
        } catch (InterruptedException interrupt) {
            Resp2Decoder.Reply reply = poll(deadline);
            Thread.currentThread().interrupt();
            return reply;
        }
    }

    private static ByteBuf write(Command command, ByteBuf buffer) {
        buffer.writeCharSequence("*" + (1 + command.arguments().size()) + "\r\n", StandardCharsets.US_ASCII);
        write(command.name(), buffer);
        command.arguments().forEach(argument -> write(argument, buffer));
        return buffer;
    }

    private static void write(byte[] bulk, ByteBuf buffer) {
        buffer.writeCharSequence("$" + bulk.length + "\r\n", StandardCharsets.US_ASCII);
        buffer.writeBytes(bulk).writeByte('\r').writeByte('\n');
    }

    private final class Inbox extends SimpleChannelInboundHandler<Resp2Decoder.Reply> {

        @Override
        protected void channelRead0(ChannelHandlerContext context, Resp2Decoder.Reply reply) {
            replies.add(reply);
        }

        @Override
        public void exceptionCaught(ChannelHandlerContext context, Throwable failure) {
            close();
        }
    }
}
