package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.List;

/** Tracking by RESP2 messages, which the connection redirects to itself. */
final class MessageFeed implements Feed {

    private final MessageLink link;

    MessageFeed(MessageLink link, String prefix, Listener listener, Duration timeout) {
        this.link = link;
        try {
            Object id = Node.checked(
                    link.send(List.of(Command.of("CLIENT", "ID")), timeout).get(0));
            List<Command> track = List.of(
                    Command.of("CLIENT", "TRACKING", "ON", "REDIRECT", id, "BCAST", "PREFIX", prefix),
                    Command.of("SUBSCRIBE", "__redis__:invalidate"));
            link.send(track, timeout).forEach(Node::checked);
        } catch (GuardException failure) {
            link.close();
            throw failure;
        }
        Thread reader = new Thread(() -> listen(listener, timeout.plusSeconds(2)), "guard-feed");
        reader.setDaemon(true);
        reader.start();
    }

    private void listen(Listener listener, Duration longestSilence) {
        try {
            while (true) {
                if (link.receive(longestSilence) instanceof List<?> message && message.size() == 3) {
                    listener.invalidated(message.get(2));
                }
            }
        } catch (RuntimeException ended) {
            link.close();
        }
    }

    @Override
    public void heartbeat() {
        link.post(Command.of("PING"));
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
