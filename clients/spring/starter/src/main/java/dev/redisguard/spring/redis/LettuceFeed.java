package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import io.lettuce.core.codec.ByteArrayCodec;
import java.time.Duration;
import java.util.List;

/** Tracking by RESP3 push messages. */
final class LettuceFeed implements Feed {

    private final LettuceLink link;
    private final Duration timeout;

    LettuceFeed(LettuceLink link, String prefix, Listener listener, Duration timeout) {
        this.link = link;
        this.timeout = timeout;
        try {
            link.connection(timeout).addListener(message -> {
                if (message.getType().equals("invalidate")) {
                    listener.invalidated(message.getContent(ByteArrayCodec.INSTANCE::decodeValue)
                            .get(1));
                }
            });
            Command track = Command.of("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", prefix);
            Node.checked(link.send(List.of(track), timeout).get(0));
        } catch (GuardException failure) {
            link.close();
            throw failure;
        }
    }

    @Override
    public void heartbeat() {
        link.send(List.of(Command.of("PING")), timeout);
    }

    @Override
    public boolean isOpen() {
        return link.isOpen();
    }

    @Override
    public void close() {
        link.close();
    }
}
