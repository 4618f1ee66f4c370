package dev.redisguard.spring;

import com.github.benmanes.caffeine.cache.Policy;
import java.nio.ByteBuffer;
import java.time.Duration;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.caffeine.CaffeineCache;
import org.springframework.cache.concurrent.ConcurrentMapCache;
import org.springframework.core.convert.ConversionService;
import org.springframework.core.env.Environment;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter.TtlFunction;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializer;

/** What the application has configured for one cache of the stock Redis cache, as far as Guard must know. */
public final class StockConfiguration {

    private static final ConversionService USUAL_CONVERSIONS =
            RedisCacheConfiguration.defaultCacheConfig().getConversionService();

    final RedisCacheConfiguration redis;

    private final String name;
    private final Cache cache;
    private final boolean hasOwnTtl;

    /** {@code cache} may be null, or another provider's. */
    StockConfiguration(String name, Cache cache, CacheManager manager, BeanFactory beans) {
        this.name = name;
        this.cache = cache;
        redis = cache instanceof RedisCache stock ? stock.getCacheConfiguration() : defaults(beans);
        hasOwnTtl = cache instanceof CaffeineCache
                || manager instanceof RedisCacheManager
                        && new DirectFieldAccessor(manager).getPropertyValue("defaultCacheConfiguration")
                                instanceof RedisCacheConfiguration usual
                        && !usual.getTtlFunction().equals(redis.getTtlFunction());
        if (cache instanceof RedisCache stock) {
            requireStockBehaviour(stock, beans.getBean(RedisConnectionFactory.class));
        }
    }

    /** What Spring Boot would give a RedisCacheManager, for when it has made none. */
    public static RedisCacheConfiguration defaults(BeanFactory beans) {
        return beans.getBeanProvider(RedisCacheConfiguration.class).getIfAvailable(() -> {
            Binder binder = Binder.get(beans.getBean("environment", Environment.class));
            RedisCacheConfiguration usual = RedisCacheConfiguration.defaultCacheConfig()
                    .entryTtl(binder.bind("spring.cache.redis.time-to-live", Duration.class)
                            .orElse(Duration.ZERO))
                    .prefixCacheNameWith(binder.bind("spring.cache.redis.key-prefix", String.class)
                            .orElse(""));
            return binder.bind("spring.cache.redis.cache-null-values", Boolean.class)
                            .orElse(true)
                    ? usual
                    : usual.disableCachingNullValues();
        });
    }

    /** A TTL for this very cache beats one for all, and between two of a kind Guard's wins. */
    Lifetimes lifetimes(GuardSettings settings) {
        CacheSettings all = settings.of(name);
        boolean guardsWins = settings.ownOf(name).ttl() != null || all.ttl() != null && !hasOwnTtl;
        if (redis.isTimeToIdleEnabled() && !guardsWins) {
            throw cannotApply("time-to-idle, since a read does not extend an entry's life. Set "
                    + GuardSettings.name(name, "ttl") + " in its place, or");
        }
        return new Lifetimes(all, guardsWins ? null : stockTtl(all));
    }

    /** JDK serialization is what a cache gets when nothing was chosen. */
    boolean hasOwnSerializer() {
        try {
            return !redis.getValueSerializationPair()
                    .write(name)
                    .equals(ByteBuffer.wrap(RedisSerializer.java().serialize(name)));
        } catch (RuntimeException takesOtherValues) {
            return true;
        }
    }

    /** The text that a converter of the application's gives a key, or null. */
    String convert(Object key) {
        ConversionService own = redis.getConversionService();
        if (key instanceof Iterable || key.getClass().isArray() || !own.canConvert(key.getClass(), String.class)) {
            return null;
        }
        String text = own.convert(key, String.class);
        boolean usual = USUAL_CONVERSIONS.canConvert(key.getClass(), String.class)
                && USUAL_CONVERSIONS.convert(key, String.class).equals(text);
        return usual ? null : text;
    }

    /** Another provider's TTL must not silently become a longer one. */
    private TtlFunction stockTtl(CacheSettings settings) {
        if (cache == null || cache instanceof RedisCache || cache instanceof ConcurrentMapCache) {
            return redis.getTtlFunction();
        }
        if (cache instanceof CaffeineCache local
                && local.getNativeCache().policy().expireVariably().isEmpty()) {
            Policy<Object, Object> policy = local.getNativeCache().policy();
            return policy.expireAfterWrite()
                    .or(policy::expireAfterAccess)
                    .map(expiry -> TtlFunction.just(expiry.getExpiresAfter()))
                    .orElse(null);
        }
        if (settings.ttl() != null) {
            return null;
        }
        throw cannotApply("the TTL of a " + cache.getClass().getSimpleName() + ", which it cannot read. Set "
                + GuardSettings.name(name, "ttl") + ", or");
    }

    private void requireStockBehaviour(RedisCache cache, RedisConnectionFactory guards) {
        for (Object part : new Object[] {cache, cache.getNativeCache()}) {
            if (part.getClass().getPackage() != RedisCache.class.getPackage()) {
                throw cannotApply("what " + part.getClass().getName() + " does. Remove that class, or");
            }
        }
        DirectFieldAccessor writer = new DirectFieldAccessor(cache.getNativeCache());
        if (writer.isReadableProperty("connectionFactory") && writer.getPropertyValue("connectionFactory") != guards) {
            throw cannotApply("a connection factory other than the primary one. Use that one, or");
        }
    }

    private GuardException cannotApply(String what) {
        return new GuardException("In cache '" + name + "', Guard cannot apply " + what
                + " keep the cache as it is with " + GuardSettings.name(name, "enabled") + "=false.");
    }
}
