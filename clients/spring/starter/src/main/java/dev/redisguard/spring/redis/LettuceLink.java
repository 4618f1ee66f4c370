package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import io.lettuce.core.RedisChannelHandler;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.RedisConnectionStateListener;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.push.PushListener;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import io.lettuce.core.protocol.ProtocolVersion;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;

/** One Lettuce connection, which any number of threads may share. */
final class LettuceLink implements Link.Duplex {

    /** Lettuce's own timeout would cut a wait short. */
    private static final Duration LONGER_THAN_ANY_WAIT = Duration.ofHours(2);

    private final CompletableFuture<StatefulRedisConnection<byte[], byte[]>> connection;
    private final Silence silence;
    private final Mailbox messages;
    private final AtomicBoolean closed = new AtomicBoolean();

    LettuceLink(CompletableFuture<StatefulRedisConnection<byte[], byte[]>> connecting, Silence silence) {
        this.silence = silence;
        messages = new Mailbox(silence);
        connection = connecting.thenApply(connected -> {
            connected.setTimeout(LONGER_THAN_ANY_WAIT);
            connected.addListener(new RedisConnectionStateListener() {
                @Override
                public void onRedisDisconnected(RedisChannelHandler<?, ?> handler) {
                    close();
                }
            });
            return connected;
        });
    }

    @Override
    public List<Object> send(List<Command> commands, Duration timeout) {
        StatefulRedisConnection<byte[], byte[]> connected = connection(timeout);
        try {
            List<Future<Object>> pending = new ArrayList<>(commands.size());
            for (Command command : commands) {
                AsyncCommand<byte[], byte[], Object> reply = translate(command);
                connected.dispatch(reply);
                pending.add(reply);
            }
            List<Object> replies = new ArrayList<>(pending.size());
            for (Future<Object> reply : pending) {
                replies.add(replyOrError(reply, timeout));
            }
            return replies;
        } catch (ExecutionException | TimeoutException | RuntimeException failure) {
            close();
            throw new RedisDownException("Redis did not answer", failure);
        }
    }

    @Override
    public void post(Command command) {
        AsyncCommand<byte[], byte[], Object> reply = translate(command);
        reply.thenAccept(messages::add);
        connection.thenAccept(connected -> connected.dispatch(reply));
    }

    @Override
    public Object receive(Duration timeout) {
        return messages.next(timeout);
    }

    @Override
    public boolean takesPushes(Duration timeout) {
        StatefulRedisConnection<byte[], byte[]> connected = connection(timeout);
        if (connected.getOptions().getConfiguredProtocolVersion() == ProtocolVersion.RESP2) {
            throw new GuardException("The local tier needs RESP3, but Lettuce is set to RESP2");
        }
        // In the shape of RESP2's message. A connection that only tracks gets no other push.
        connected.addListener((PushListener) push -> messages.add(Arrays.asList(
                null,
                null,
                push.getContent(ByteArrayCodec.INSTANCE::decodeValue).get(1))));
        return true;
    }

    /** A timeout leaves the attempt running, so that even a slow handshake ends in a connection. */
    private StatefulRedisConnection<byte[], byte[]> connection(Duration timeout) {
        try {
            return silence.await(connection::get, timeout);
        } catch (ExecutionException | TimeoutException failure) {
            throw new RedisDownException("Cannot connect to Redis", failure);
        }
    }

    @Override
    public boolean isOpen() {
        return !closed.get() && !connection.isCompletedExceptionally();
    }

    @Override
    public void close() {
        if (!closed.getAndSet(true)) {
            messages.close();
            connection.thenAccept(connected -> {
                if (!((RedisChannelHandler<?, ?>) connected).isClosed()) {
                    connected.closeAsync();
                }
            });
        }
    }

    private static AsyncCommand<byte[], byte[], Object> translate(Command command) {
        CommandArgs<byte[], byte[]> arguments = new CommandArgs<>(ByteArrayCodec.INSTANCE);
        command.arguments().forEach(arguments::add);
        return new AsyncCommand<>(
                new io.lettuce.core.protocol.Command<>(new Name(command.name()), new LettuceOutput(), arguments));
    }

    private Object replyOrError(Future<Object> reply, Duration timeout) throws ExecutionException, TimeoutException {
        try {
            return silence.await(reply::get, timeout);
        } catch (ExecutionException failure) {
            if (failure.getCause() instanceof RedisCommandExecutionException error) {
                return new ErrorReply(error.getMessage());
            }
            throw failure;
        }
    }

    private record Name(byte[] getBytes) implements ProtocolKeyword {

        @Override
        public String toString() {
            return Replies.text(getBytes);
        }
    }
}
