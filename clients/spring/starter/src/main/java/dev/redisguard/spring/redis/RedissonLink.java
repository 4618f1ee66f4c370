package dev.redisguard.spring.redis;

import io.netty.buffer.ByteBuf;
import io.netty.channel.Channel;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import org.redisson.client.RedisClient;
import org.redisson.client.RedisConnection;

/**
 * A connection that Redisson has opened and logged in. From then on it speaks RESP2 by itself: Redisson's handlers
 * would reconnect, which loses a lease, and know only the replies of their own commands.
 */
final class RedissonLink implements Link.Duplex {

    private final Channel channel;
    private final Mailbox replies;
    private volatile boolean closed;

    RedissonLink(RedisClient client, Silence silence, Duration timeout) {
        CompletableFuture<RedisConnection> connecting = new CompletableFuture<>();
        try {
            connecting = client.connectAsync().toCompletableFuture();
            channel = silence.await(connecting::get, timeout).getChannel();
        } catch (ExecutionException | TimeoutException | RuntimeException failure) {
            connecting.thenAccept(RedisConnection::closeAsync);
            throw new RedisDownException("Cannot connect to Redis", failure);
        }
        silence.watch(channel);
        replies = new Mailbox(silence);
        channel.pipeline().toMap().values().stream()
                .filter(handler -> handler.getClass().getName().startsWith("org.redisson."))
                .forEach(channel.pipeline()::remove);
        channel.pipeline().addLast(new Resp2Decoder(replies::add));
        channel.closeFuture().addListener(ended -> replies.close());
    }

    @Override
    public List<Object> send(List<Command> commands, Duration timeout) {
        ByteBuf buffer = channel.alloc().buffer();
        commands.forEach(command -> write(command, buffer));
        channel.writeAndFlush(buffer);
        List<Object> received = new ArrayList<>(commands.size());
        commands.forEach(command -> received.add(receive(timeout)));
        return received;
    }

    @Override
    public void post(Command command) {
        channel.writeAndFlush(write(command, channel.alloc().buffer()));
    }

    @Override
    public Object receive(Duration timeout) {
        try {
            return replies.next(timeout);
        } catch (RedisDownException failure) {
            close();
            throw failure;
        }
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
}
