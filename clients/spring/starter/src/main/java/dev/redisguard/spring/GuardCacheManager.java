package dev.redisguard.spring;

import dev.redisguard.spring.client.Client;
import dev.redisguard.spring.client.GateKeeper;
import dev.redisguard.spring.client.Keyspace;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Makes a guarded cache for any name, on first use. Annotated methods also need the {@link GuardPostProcessor}. */
public final class GuardCacheManager implements CacheManager, AutoCloseable {

    private final GuardProperties properties;
    private final CacheSettings defaults;
    private final GuardCodec codec;
    private final Client client;
    private final OriginFailures originFailures;
    private final Map<String, GuardCache> caches = new ConcurrentHashMap<>();
    private final List<BiConsumer<String, Keyspace>> observers = new ArrayList<>();

    /**
     * @param applicationPrefix goes before {@code guard.key-prefix}
     * @param fallbackTtl for caches with no TTL of their own, or null to leave it to the server
     */
    public GuardCacheManager(
            RedisConnectionFactory factory,
            GuardProperties properties,
            GuardCodec codec,
            String applicationPrefix,
            Duration fallbackTtl) {
        this.properties = properties;
        this.codec = codec;
        defaults = properties.defaults().over(CacheSettings.builtIn(fallbackTtl));
        originFailures = new OriginFailures(properties.ignoredExceptions());
        client = new Client(factory, properties, applicationPrefix + properties.keyPrefix());
        properties.caches().keySet().forEach(this::cache);
    }

    @Override
    public Cache getCache(String name) {
        return cache(name);
    }

    @Override
    public Collection<String> getCacheNames() {
        return Set.copyOf(caches.keySet());
    }

    /** Keeps a gate built from now on. */
    public void keepGate(GateSource source) {
        new GateKeeper(
                        cache(source.cacheName()).keyspace(),
                        source::expectedIds,
                        ids -> source.forEachId(id -> ids.accept(Ids.of(id))))
                .start(properties.gateCheckInterval());
    }

    /** What is wrong with each primary that cannot serve. Empty when all is well. */
    public Map<String, String> problems() {
        return client.problems();
    }

    /** How many invalidations Redis has yet to acknowledge. */
    public int pendingInvalidations() {
        return caches.values().stream()
                .mapToInt(cache -> cache.keyspace().writes().pending())
                .sum();
    }

    /** Shows every cache, present and future, to an observer such as a meter registry. */
    public synchronized void observe(BiConsumer<String, Keyspace> observer) {
        observers.add(observer);
        caches.forEach((name, cache) -> observer.accept(name, cache.keyspace()));
    }

    @Override
    public void close() {
        client.close();
        caches.values().forEach(cache -> cache.keyspace().close());
    }

    boolean isOriginFailure(Throwable failure) {
        return originFailures.test(failure);
    }

    GuardCache cache(String name) {
        GuardCache cache = caches.get(name);
        return cache != null ? cache : create(name);
    }

    private synchronized GuardCache create(String name) {
        if (name.isEmpty() || name.contains("::") || name.endsWith(":")) {
            throw new IllegalArgumentException("The cache name '" + name + "' must not be empty, contain '::' or end"
                    + " with ':', or its keys would mix with another cache's");
        }
        if (!caches.containsKey(name)) {
            Keyspace keyspace = new Keyspace(
                    client,
                    name,
                    properties.caches().getOrDefault(name, defaults).over(defaults));
            caches.put(name, new GuardCache(name, keyspace, codec, client.threads(), originFailures));
            observers.forEach(observer -> observer.accept(name, keyspace));
        }
        return caches.get(name);
    }
}
