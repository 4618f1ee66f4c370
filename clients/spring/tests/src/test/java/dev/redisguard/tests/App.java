package dev.redisguard.tests;

import dev.redisguard.spring.GuardTemplate;
import io.micrometer.core.instrument.MeterRegistry;
import java.util.List;
import java.util.function.Supplier;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.core.io.DefaultResourceLoader;
import org.springframework.util.StringUtils;

/** An auto-configured application. Two of them share nothing but Redis, as two processes would. */
final class App implements AutoCloseable {

    final Catalog catalog;

    private final ConfigurableApplicationContext context;

    App(List<Class<?>> beans, String... properties) {
        this(App.class.getClassLoader(), beans, properties);
    }

    App(ClassLoader classes, List<Class<?>> beans, String... properties) {
        context = new SpringApplicationBuilder(new DefaultResourceLoader(classes), Setup.class)
                .sources(beans.toArray(Class<?>[]::new))
                .properties(
                        "spring.main.banner-mode=off",
                        "spring.data.redis.host=127.0.0.1",
                        "spring.data.redis.repositories.enabled=false",
                        "spring.autoconfigure.exclude="
                                + "org.springframework.boot.autoconfigure.jdbc.DataSourceAutoConfiguration,"
                                + "org.springframework.boot.jdbc.autoconfigure.DataSourceAutoConfiguration",
                        // A busy machine must not look like an outage.
                        "guard.timeout=30s",
                        "guard.defaults.max-wait=60s")
                .properties(properties)
                .run();
        catalog = bean(Catalog.class);
    }

    static App on(Server server, String... properties) {
        return on(server, List.of(), properties);
    }

    static App on(Server server, List<Class<?>> beans, String... properties) {
        return new App(beans, StringUtils.addStringToArray(properties, "spring.data.redis.port=" + server.port));
    }

    <T> T bean(Class<T> type) {
        return context.getBean(type);
    }

    Cache cache(String name) {
        return bean(CacheManager.class).getCache(name);
    }

    GuardTemplate template() {
        return bean(GuardTemplate.class);
    }

    String get(String cache, long id, Supplier<String> loader) {
        return template().get(cache, id, String.class, loader);
    }

    double count(String meter, String cache, String result) {
        return bean(MeterRegistry.class)
                .get(meter)
                .tags("cache", cache, "result", result)
                .functionCounter()
                .count();
    }

    double waiters(String cache) {
        cache(cache);
        return bean(MeterRegistry.class)
                .get("guard.waiters")
                .tags("cache", cache)
                .gauge()
                .value();
    }

    void awaitWaiters(String cache, int count) {
        Support.until(() -> waiters(cache) == count);
    }

    /** The health indicator's report, as text, since its classes differ between versions of Spring Boot. */
    String health() {
        Object indicator = context.getBean("guardHealthIndicator");
        return Support.unchecked(() -> indicator
                .getClass()
                .getInterfaces()[0]
                .getMethod("health")
                .invoke(indicator)
                .toString());
    }

    @Override
    public void close() {
        context.close();
    }

    @Configuration(proxyBeanMethods = false)
    @EnableAutoConfiguration(
            excludeName = "org.springframework.boot.autoconfigure.orm.jpa.HibernateJpaAutoConfiguration")
    @EnableCaching
    @Import(Catalog.class)
    static class Setup {}
}
