package dev.redisguard.spring;

import com.github.benmanes.caffeine.cache.Caffeine;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.aopalliance.intercept.MethodInterceptor;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.Advised;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheManager;

/**
 * Has one of the application's cache managers hand out Guard's caches in place of its own. The manager keeps its bean
 * and its class, so all that configures, injects or lists it goes on working, and its caches can move one at a time.
 */
final class Adoption implements MethodInterceptor {

    /** Only a manager that makes a new cache for every call comes near. */
    private static final int MAX_CACHES = 100_000;

    private final CacheManager stock;
    private final Supplier<GuardCacheManager> guard;
    private final boolean byDefault;

    /** By the identity of the manager's own cache, which it may pick anew for each call, as for the thread's tenant. */
    private final Map<Object, GuardCache> adopted = Caffeine.newBuilder()
            .weakKeys()
            .maximumSize(MAX_CACHES)
            .<Object, GuardCache>build()
            .asMap();

    /** For caches whose keys depend on their name alone, where each is really kept. */
    private final Map<String, Object> stores = new ConcurrentHashMap<>();

    private final Map<String, Boolean> enabled = new ConcurrentHashMap<>();

    private Adoption(CacheManager stock, Supplier<GuardCacheManager> guard, boolean byDefault) {
        this.stock = stock;
        this.guard = guard;
        this.byDefault = byDefault;
    }

    /** {@code byDefault} says whether a cache moves when no setting says. */
    static CacheManager around(CacheManager stock, Supplier<GuardCacheManager> guard, boolean byDefault) {
        if (stock instanceof Advised proxy
                && Arrays.stream(proxy.getAdvisors()).anyMatch(advisor -> advisor.getAdvice() instanceof Adoption)) {
            return stock;
        }
        if (byDefault && !(stock instanceof RedisCacheManager)) {
            LogFactory.getLog(GuardCacheManager.class)
                    .warn("Guard takes the place of the " + stock.getClass().getSimpleName()
                            + " that Spring Boot picked from the class path, whose own settings do not apply."
                            + " Set spring.cache.type to redis, or to that provider to keep it.");
        }
        ProxyFactory proxy = new ProxyFactory(stock);
        proxy.setProxyTargetClass(!Modifier.isFinal(stock.getClass().getModifiers()));
        proxy.addAdvice(new Adoption(stock, guard, byDefault));
        return (CacheManager) proxy.getProxy();
    }

    /** Guard's caches follow transactions by themselves. */
    static Cache undecorated(Cache cache) {
        return cache instanceof TransactionAwareCacheDecorator decorator ? decorator.getTargetCache() : cache;
    }

    @Override
    public Object invoke(MethodInvocation invocation) throws Throwable {
        Object[] arguments = invocation.getArguments();
        String method = invocation.getMethod().getName();
        if (method.equals("getCache") && arguments.length == 1 && arguments[0] instanceof String name) {
            return cache(name);
        }
        if (method.equals("getCacheNames")) {
            Set<String> names = new LinkedHashSet<>(stock.getCacheNames());
            names.addAll(stores.keySet());
            return Collections.unmodifiableSet(names);
        }
        if (method.equals("resetCaches")) {
            adopted.values().forEach(GuardCache::clear);
        }
        return invocation.proceed();
    }

    private Cache cache(String name) {
        if (!enabled.computeIfAbsent(name, this::isEnabled)) {
            return stock.getCache(name);
        }
        // Spring Boot may have picked another provider from the class path. Nobody meant that to have a say.
        if (byDefault && !(stock instanceof RedisCacheManager)) {
            return adopted(name, null, stores.computeIfAbsent(name, first -> new Object()));
        }
        Cache own = undecorated(stock.getCache(name));
        return own == null || own instanceof GuardCache ? own : adopted(name, own, own);
    }

    private GuardCache adopted(String name, Cache own, Object identity) {
        GuardCache known = adopted.get(identity);
        if (known != null) {
            return known;
        }
        if (own != null
                && !(own instanceof RedisCache)
                && stores.computeIfAbsent(own.getName(), first -> own.getNativeCache()) != own.getNativeCache()) {
            throw new GuardException("The CacheManager has several caches named '" + own.getName() + "', whose entries"
                    + " Guard would mix. Give each its own name, or set " + GuardSettings.name(name, "enabled")
                    + "=false.");
        }
        GuardCache made = guard.get().adopt(name, own, stock);
        return Objects.requireNonNullElse(adopted.putIfAbsent(identity, made), made);
    }

    private boolean isEnabled(String name) {
        return Objects.requireNonNullElse(guard.get().settings().of(name).enabled(), byDefault);
    }
}
