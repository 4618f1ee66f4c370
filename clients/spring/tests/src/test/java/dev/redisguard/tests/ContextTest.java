package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.slf4j.MDC;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.i18n.LocaleContextHolder;
import org.springframework.core.task.TaskDecorator;
import org.springframework.security.authentication.TestingAuthenticationToken;
import org.springframework.security.core.context.SecurityContextHolder;
import reactor.core.publisher.Mono;

/** What a load knows of its caller when it runs on another thread. */
@Tag("once")
class ContextTest {

    private static final ThreadLocal<String> TENANT = new ThreadLocal<>();
    private static final String CONTEXT = "acme fr request-1 ada";

    @AutoClose
    private static final App APP = App.on(REDIS, List.of(Tenants.class));

    private final long id = newId();

    @BeforeEach
    void enter() {
        TENANT.set("acme");
        LocaleContextHolder.setLocale(Locale.FRENCH);
        MDC.put("request", "request-1");
        SecurityContextHolder.getContext().setAuthentication(new TestingAuthenticationToken("ada", ""));
    }

    @AfterEach
    void leave() {
        TENANT.remove();
        LocaleContextHolder.resetLocaleContext();
        MDC.clear();
        SecurityContextHolder.clearContext();
    }

    @Test
    void anAsynchronousMethodKeepsItAfterAMissAndAfterAWait() {
        assertThat(APP.catalog
                        .findLaterSync(newId(), () -> CompletableFuture.completedFuture(context()))
                        .join())
                .isEqualTo(CONTEXT);
        String token = REDIS.field("lease", "GUARD.GET", Catalog.key(id), "HOLD", "1h");
        var waiter = APP.catalog.findLater(id, () -> CompletableFuture.completedFuture(context()));
        REDIS.awaitWaiters(Catalog.key(id), 1);
        REDIS.cli("GUARD.RELEASE", Catalog.key(id), token);
        assertThat(waiter.join()).isEqualTo(CONTEXT);
    }

    @Test
    void aReactiveMethodKeepsIt() {
        assertThat(APP.catalog
                        .findMono(id, Mono.fromSupplier(ContextTest::context))
                        .block())
                .isEqualTo(CONTEXT);
    }

    @Test
    void aReactiveLoaderThatReadsTheCacheIsNotKeptWaitingByItsOwnLoad() {
        REDIS.cli("GUARD.POLICY", "SET", Catalog.key(id), "MAXLOADS", "1");
        Mono<String> inner = Mono.delay(Duration.ofMillis(1))
                .then(Mono.defer(() -> APP.catalog.findMono(id * 1000, Mono.just("inner"))));
        assertThat(APP.catalog.findMono(id, inner).block()).isEqualTo("inner");
    }

    private static String context() {
        return String.join(
                " ",
                TENANT.get(),
                LocaleContextHolder.getLocale().toString(),
                MDC.get("request"),
                SecurityContextHolder.getContext().getAuthentication().getName());
    }

    @Configuration(proxyBeanMethods = false)
    static class Tenants {

        @Bean
        TaskDecorator forWebRequestsOnly() {
            return task -> {
                throw new IllegalStateException("No request is bound to this thread");
            };
        }

        @Bean
        TaskDecorator tenants() {
            return task -> {
                String tenant = TENANT.get();
                return () -> {
                    TENANT.set(tenant);
                    try {
                        task.run();
                    } finally {
                        TENANT.remove();
                    }
                };
            };
        }
    }
}
