package dev.redisguard.spring;

import dev.redisguard.spring.keys.Ids;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.UUID;
import org.springframework.data.redis.cache.RedisCacheConfiguration;

/** One cache's key names: {@code spring.cache.redis.key-prefix}, Guard's prefix, the cache's own, and the id. */
final class Naming {

    private final String cache;
    private final String applicationPrefix;
    private final String guardPrefix;
    private final RedisCacheConfiguration stock;
    private final Ids ids;
    private final Warnings warnings;
    private final String stockUsual;
    private final String usual;

    Naming(String cache, GuardSettings settings, RedisCacheConfiguration stock, Ids ids) {
        this.cache = cache;
        this.stock = stock;
        this.ids = ids;
        applicationPrefix = settings.applicationPrefix();
        guardPrefix = settings.keyPrefix();
        warnings = new Warnings(cache);
        stockUsual = cache + "::";
        // "a" with the id ":b" must not be "a:" with the id "b".
        boolean runsOn = cache.contains("::") || cache.endsWith(":");
        usual = guardPrefix + (runsOn ? cache.replace(":", "%3A") : cache) + "::";
        if (!serialized("a::b").equals(serialized("a::") + "b")) {
            throw new GuardException("Cache '" + cache + "' has a key serializer that does more than add a prefix,"
                    + " which Guard cannot apply. Remove it, or set " + GuardSettings.name(cache, "enabled")
                    + "=false.");
        }
    }

    /** Asked each time, since the application's may depend on the thread's tenant. */
    String prefix() {
        String own = serialized(stock.usePrefix() ? stock.getKeyPrefixFor(cache) : "");
        if (own.startsWith(applicationPrefix) && !own.equals(stockUsual)) {
            own = own.substring(applicationPrefix.length());
        }
        return own.equals(stockUsual) ? usual : guardPrefix + own;
    }

    /** What all the cache's keys start with, as far as can be told outside a call. */
    String commonPrefix() {
        return usual.equals(prefixOrNull()) ? usual : guardPrefix;
    }

    Key key(String prefix, Object id) {
        try {
            return new Key(id, prefix + ids.of(prefix, id), true);
        } catch (Ids.Unspellable argument) {
            warnings.once(
                    argument.getMessage(),
                    "is passed over for keys that hold a " + argument.getMessage() + ", which has no value to compare."
                            + " Give the method a key without it.",
                    argument);
            return new Key(id, prefix + UUID.randomUUID(), false);
        }
    }

    /** None for arguments with which nothing is ever cached. */
    List<String> starts(List<?> leading) {
        try {
            return ids.starts(leading);
        } catch (Ids.Unspellable argument) {
            return List.of();
        }
    }

    @Override
    public String toString() {
        String prefix = prefixOrNull();
        return "keys " + (prefix != null ? prefix : guardPrefix + "<computed>") + "<id>";
    }

    private String prefixOrNull() {
        try {
            return prefix();
        } catch (RuntimeException noTenantYet) {
            return null;
        }
    }

    private String serialized(String key) {
        return StandardCharsets.UTF_8
                .decode(stock.getKeySerializationPair().write(key))
                .toString();
    }
}
