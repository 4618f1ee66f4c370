package dev.redisguard.spring.redis;

import dev.redisguard.spring.GuardException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;

/** A connection on which a node names the keys that change. Once it is closed, some may have been missed. */
public final class Feed {

    private final Link.Duplex link;

    /** {@code changed} gets each key, or null for all. */
    Feed(Link.Duplex link, String prefix, Consumer<String> changed, Duration timeout) {
        this.link = link;
        Function<Command, Object> call =
                command -> Node.checked(link.send(List.of(command), timeout).get(0));
        try {
            Command track = Command.of("CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", prefix);
            if (link.takesPushes(timeout)) {
                call.apply(track);
            } else {
                call.apply(track.with("REDIRECT", call.apply(Command.of("CLIENT", "ID"))));
                call.apply(Command.of("SUBSCRIBE", "__redis__:invalidate"));
            }
        } catch (GuardException failure) {
            link.close();
            throw failure;
        }
        Thread reader = new Thread(() -> listen(changed, timeout.plusSeconds(2)), "guard-feed");
        reader.setDaemon(true);
        reader.start();
    }

    /** Must be called every second. The feed closes if the node goes silent. */
    public void heartbeat() {
        link.post(Command.of("PING"));
    }

    public boolean isOpen() {
        return link.isOpen();
    }

    public void close() {
        link.close();
    }

    private void listen(Consumer<String> changed, Duration longestSilence) {
        try {
            while (true) {
                if (link.receive(longestSilence) instanceof List<?> message && message.size() == 3) {
                    List<?> keys = message.get(2) instanceof List<?> some ? some : Collections.singletonList(null);
                    keys.forEach(key -> changed.accept(Replies.text(key)));
                }
            }
        } catch (RuntimeException ended) {
            link.close();
        }
    }
}
