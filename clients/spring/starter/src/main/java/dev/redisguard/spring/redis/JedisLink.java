package dev.redisguard.spring.redis;

import java.time.Duration;
import java.util.List;
import java.util.function.Supplier;
import redis.clients.jedis.Connection;
import redis.clients.jedis.DefaultJedisSocketFactory;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisDataException;
import redis.clients.jedis.exceptions.JedisException;

/** One Jedis connection. */
final class JedisLink implements Link.Duplex {

    private final Socket socket;
    private volatile boolean closed;

    JedisLink(Address address, JedisClientConfig config) {
        try {
            socket = new Socket(new HostAndPort(address.host(), address.port()), config);
        } catch (JedisException failure) {
            throw new RedisDownException("Cannot connect to Redis", failure);
        }
    }

    @Override
    public List<Object> send(List<Command> commands, Duration timeout) {
        return orClose(() -> {
            setTimeout(timeout);
            commands.forEach(socket::write);
            List<Object> replies = socket.getMany(commands.size());
            replies.replaceAll(reply -> reply instanceof JedisDataException e ? new ErrorReply(e.getMessage()) : reply);
            return replies;
        });
    }

    @Override
    public void post(Command command) {
        orClose(() -> {
            socket.write(command);
            socket.flush();
            return null;
        });
    }

    @Override
    public Object receive(Duration timeout) {
        return orClose(() -> {
            setTimeout(timeout);
            return socket.getUnflushedObject();
        });
    }

    @Override
    public boolean isOpen() {
        return !closed;
    }

    @Override
    public void close() {
        closed = true;
        try {
            socket.disconnect();
        } catch (JedisException unflushed) {
            // Jedis closes the socket all the same.
        }
    }

    private void setTimeout(Duration timeout) {
        int millis = Math.toIntExact(timeout.toMillis());
        if (socket.getSoTimeout() != millis) {
            socket.setSoTimeout(millis);
        }
    }

    private <T> T orClose(Supplier<T> exchange) {
        // Jedis would reconnect, without logging in.
        if (closed) {
            throw new RedisDownException("The connection to Redis is closed", null);
        }
        try {
            return exchange.get();
        } catch (JedisException failure) {
            close();
            throw new RedisDownException("Redis did not answer", failure);
        }
    }

    private static final class Socket extends Connection {

        Socket(HostAndPort address, JedisClientConfig config) {
            super(() -> new PatientSocket(new DefaultJedisSocketFactory(address, config).createSocket()), config);
        }

        void write(Command command) {
            sendCommand(command::name, command.arguments().toArray(byte[][]::new));
        }

        @Override
        public void flush() {
            super.flush();
        }
    }
}
