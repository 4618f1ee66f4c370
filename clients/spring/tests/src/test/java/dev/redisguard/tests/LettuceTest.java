package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.NettyCustomizer;
import io.netty.channel.Channel;
import io.netty.channel.EventLoop;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.ReactiveStringRedisTemplate;
import reactor.core.publisher.Mono;

/** What only Lettuce offers. */
@Tag("once")
class LettuceTest {

    private static RedisStaticMasterReplicaConfiguration servers;

    private final long id = newId();

    @Test
    void staticMasterAndReplicaFindsThePrimaryAndFollowsAPromotion() {
        try (Server primary = Server.withGuard("repl-diskless-sync-delay 0");
                Server replica = Server.withGuard("replicaof 127.0.0.1 " + primary.port)) {
            servers = new RedisStaticMasterReplicaConfiguration("127.0.0.1", replica.port);
            servers.addNode("127.0.0.1", primary.port);
            servers.setDatabase(2);
            try (App app = new App(List.of(Static.class))) {
                app.catalog.find(id, () -> "before");
                until(() ->
                        replica.cli("-n", "2", "GUARD.PEEK", Catalog.key(id)).startsWith("hit"));
                primary.kill();
                replica.cli("REPLICAOF", "NO", "ONE");
                until(() -> app.catalog.find(id, () -> "outage").equals("before"));
                app.catalog.evict(id);
                assertThat(replica.cli("-n", "2", "GUARD.PEEK", Catalog.key(id)))
                        .isEqualTo("miss");
            }
        }
    }

    /** A command that waited for its own event loop would time out, and the eviction would throw. */
    @Test
    void aWriteThatStartsOrEndsOnOneOfTheApplicationsEventLoopsWorks() {
        for (int loop = 0; loop < 2 * Runtime.getRuntime().availableProcessors(); loop++) {
            var factory = new LettuceConnectionFactory(
                    new RedisStandaloneConfiguration("127.0.0.1", REDIS.port),
                    ONE.bean(LettuceConnectionFactory.class).getClientConfiguration());
            factory.start();
            try {
                Mono<String> reply = new ReactiveStringRedisTemplate(factory)
                        .opsForValue()
                        .get("none")
                        .defaultIfEmpty("done");
                ONE.catalog.find(id, () -> "old");
                assertThat(ONE.catalog.changeMono(id, reply).block()).isEqualTo("done");
                assertThat(ONE.cache("items").get(id)).isNull();
                assertThat(reply.map(done -> ONE.catalog.save(id, () -> done)).block())
                        .isEqualTo("done");
                assertThat(ONE.catalog.find(id, () -> "done")).isEqualTo("done");
            } finally {
                factory.destroy();
            }
        }
    }

    @Test
    void aBlockedEventLoopIsNoOutage() {
        try (App app = App.on(REDIS, List.of(Loops.class), "guard.timeout=1s")) {
            app.catalog.find(id, () -> "cached");
            app.bean(Loops.class).blockFor(Duration.ofSeconds(3));
            assertThat(app.catalog.find(id, noLoad())).isEqualTo("cached");
        }
    }

    /** The blocked loops close the starter's connections after the application's own threads have gone. */
    @Test
    @ExtendWith(OutputCaptureExtension.class)
    void closingRaisesNoAlarm(CapturedOutput output) {
        try (Server server = Server.withGuard()) {
            Loops loops;
            try (App app = App.on(server, List.of(Loops.class))) {
                app.catalog.find(id, () -> "cached");
                loops = app.bean(Loops.class);
                loops.blockFor(Duration.ofSeconds(1));
            }
            until(() -> loops.loops.stream().allMatch(EventLoop::isTerminated));
            assertThat(output).doesNotContain("Event loop shut down?", server.address() + " is down");
        }
    }

    @Configuration(proxyBeanMethods = false)
    static class Loops {

        private final Set<EventLoop> loops = ConcurrentHashMap.newKeySet();

        @Bean(destroyMethod = "shutdown")
        ClientResources resources() {
            return ClientResources.builder()
                    .nettyCustomizer(new NettyCustomizer() {
                        @Override
                        public void afterChannelInitialized(Channel channel) {
                            loops.add(channel.eventLoop());
                        }
                    })
                    .build();
        }

        void blockFor(Duration time) {
            var over = new CompletableFuture<Void>().completeOnTimeout(null, time.toMillis(), TimeUnit.MILLISECONDS);
            assertThat(loops).isNotEmpty().allSatisfy(loop -> loop.execute(over::join));
        }
    }

    @Configuration(proxyBeanMethods = false)
    static class Static {

        @Bean
        LettuceConnectionFactory connections() {
            return new LettuceConnectionFactory(servers);
        }
    }
}
