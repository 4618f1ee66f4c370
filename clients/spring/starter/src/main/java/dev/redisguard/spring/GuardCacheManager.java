package dev.redisguard.spring;

import dev.redisguard.spring.client.Client;
import dev.redisguard.spring.client.GateKeeper;
import dev.redisguard.spring.client.Keyspace;
import dev.redisguard.spring.keys.Ids;
import dev.redisguard.spring.keys.Namesakes;
import dev.redisguard.spring.values.AllowedClasses;
import dev.redisguard.spring.values.Values;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiConsumer;
import java.util.function.Supplier;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfigurationPackages;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.util.function.SingletonSupplier;

/** Makes and owns the guarded caches. The application gets them from its usual {@link CacheManager}. */
public final class GuardCacheManager implements AutoCloseable {

    private final ConfigurableListableBeanFactory beans;
    private final GuardSettings settings;
    private final Codecs codecs;
    private final Namesakes namesakes;
    private final Endings endings;
    private final Client client;
    private final Contexts contexts;
    private final Map<String, Keyspace> keyspaces = new ConcurrentHashMap<>();
    private final Supplier<List<CacheManager>> managers = SingletonSupplier.of(this::findManagers);
    private final List<BiConsumer<String, Keyspace>> observers = new ArrayList<>();

    public GuardCacheManager(
            RedisConnectionFactory factory, GuardSettings settings, ConfigurableListableBeanFactory beans) {
        this.beans = beans;
        this.settings = settings;
        GuardProperties properties = settings.properties();
        ClassLoader loader = beans.getBeanClassLoader();
        List<String> packages = AutoConfigurationPackages.has(beans) ? AutoConfigurationPackages.get(beans) : List.of();
        codecs = new Codecs(beans, settings, new AllowedClasses(loader, packages, properties.allowedClasses()));
        namesakes = new Namesakes(loader, packages);
        endings = new Endings(properties.failureExceptions(), properties.ignoredExceptions());
        client = new Client(factory, properties, settings.keyPrefix());
        contexts = new Contexts(beans, client.threads().blocking());
    }

    /** Keeps a gate built from now on. */
    public void keepGate(GateSource source) {
        Region region = cache(source.cacheName()).region();
        int idStart = region.prefix().length();
        new GateKeeper(
                        client,
                        region.prefix(),
                        source::expectedIds,
                        ids -> source.forEachId(
                                id -> ids.accept(region.key(id).name().substring(idStart))))
                .start(settings.properties().gateCheckInterval());
    }

    /** What is wrong with each primary that cannot serve. Empty when all is well. */
    public Map<String, String> problems() {
        return client.problems();
    }

    /** How many invalidations Redis has yet to acknowledge. */
    public int pendingInvalidations() {
        return (int) client.invalidations().pending().count();
    }

    /** Shows every cache, present and future, to an observer such as a meter registry. */
    public synchronized void observe(BiConsumer<String, Keyspace> observer) {
        observers.add(observer);
        keyspaces.forEach(observer);
    }

    @Override
    public void close() {
        client.close();
    }

    GuardSettings settings() {
        return settings;
    }

    Client client() {
        return client;
    }

    Contexts contexts() {
        return contexts;
    }

    Endings endings() {
        return endings;
    }

    /** The cache that an annotation with this name would use. */
    GuardCache cache(String name) {
        for (CacheManager manager : managers()) {
            if (Adoption.undecorated(manager.getCache(name)) instanceof GuardCache cache) {
                return cache;
            }
        }
        throw notGuarded(name);
    }

    static GuardException notGuarded(String name) {
        return new GuardException("Cache '" + name + "' is not on Guard. Its CacheManager must have it, and "
                + GuardSettings.name(name, "enabled") + " must be true.");
    }

    /** The primary cache manager, or all if there is none. */
    List<CacheManager> managers() {
        return managers.get();
    }

    /** A cache to stand in for one of the manager's, which may be null. */
    GuardCache adopt(String asked, Cache replaced, CacheManager manager) {
        // Managers add a tenant to the name, or take a TTL off it. Keys follow the result, and settings the shorter.
        String actual = replaced == null ? asked : replaced.getName();
        String name = actual.length() < asked.length() ? actual : asked;
        StockConfiguration stock = new StockConfiguration(name, replaced, manager, beans);
        Naming naming = new Naming(actual, settings, stock.redis, new Ids(namesakes, stock::convert));
        Values values = codecs.valuesOf(name, stock);
        Lifetimes lifetimes = stock.lifetimes(settings);
        Keyspace keyspace = keyspace(name, actual.equals(name) ? naming.commonPrefix() : settings.keyPrefix());
        Entries entries =
                new Entries(name, values, lifetimes, stock.redis.getAllowCacheNullValues(), keyspace.counters());
        return new GuardCache(name, keyspace, naming, entries, client.threads(), contexts, endings);
    }

    private List<CacheManager> findManagers() {
        ObjectProvider<CacheManager> all = beans.getBeanProvider(CacheManager.class);
        CacheManager primary = all.getIfUnique();
        return primary != null ? List.of(primary) : all.orderedStream().toList();
    }

    /** Managers that have a cache of the same name share its meters, its waiters and its retries. */
    private synchronized Keyspace keyspace(String name, String commonPrefix) {
        if (!keyspaces.containsKey(name)) {
            Keyspace keyspace = new Keyspace(client, commonPrefix, settings.of(name));
            keyspaces.put(name, keyspace);
            observers.forEach(observer -> observer.accept(name, keyspace));
        }
        return keyspaces.get(name);
    }
}
