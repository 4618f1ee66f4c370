package dev.redisguard.spring;

import dev.redisguard.spring.values.AllowedClasses;
import dev.redisguard.spring.values.GraphCodec;
import dev.redisguard.spring.values.JsonCodec;
import dev.redisguard.spring.values.SerializerCodec;
import dev.redisguard.spring.values.Values;
import java.util.Arrays;
import java.util.List;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Chooses each cache's codec. */
final class Codecs {

    private final ConfigurableListableBeanFactory beans;
    private final GuardSettings settings;
    private final AllowedClasses allowed;
    private final GraphCodec graph;
    private final JsonCodec json;

    Codecs(ConfigurableListableBeanFactory beans, GuardSettings settings, AllowedClasses allowed) {
        this.beans = beans;
        this.settings = settings;
        this.allowed = allowed;
        graph = new GraphCodec(allowed);
        json = new JsonCodec(allowed);
    }

    Values valuesOf(String cache, StockConfiguration stock) {
        String chosen = settings.of(cache).codec();
        String name = chosen != null ? chosen : usual(stock);
        GuardCodec codec = switch (name) {
            case "graph" -> graph;
            case "json" -> json;
            case "serializer" -> new SerializerCodec(stock.redis.getValueSerializationPair(), allowed);
            default -> bean(cache, name);
        };
        return new Values(name, codec, json, allowed);
    }

    /** A GuardCodec bean that no cache has asked for by name is for all the others. */
    private String usual(StockConfiguration stock) {
        List<String> unclaimed = Arrays.stream(beans.getBeanNamesForType(GuardCodec.class))
                .filter(bean -> settings.groups().stream()
                        .noneMatch(group -> bean.equals(group.settings().codec())))
                .toList();
        if (unclaimed.size() > 1) {
            return unclaimed.stream()
                    .filter(bean -> beans.getBeanDefinition(bean).isPrimary())
                    .findAny()
                    .orElseThrow(() -> new GuardException("There are several GuardCodec beans, " + unclaimed
                            + ". Name one in guard.defaults.codec, or write graph there."));
        }
        return !unclaimed.isEmpty() ? unclaimed.get(0) : stock.hasOwnSerializer() ? "serializer" : "graph";
    }

    @SuppressWarnings("unchecked")
    private GuardCodec bean(String cache, String name) {
        Object bean = beans.containsBean(name) ? beans.getBean(name) : null;
        if (bean instanceof RedisSerializer<?> serializer) {
            return new SerializerCodec(SerializationPair.fromSerializer((RedisSerializer<Object>) serializer), allowed);
        }
        if (bean instanceof GuardCodec codec) {
            return codec;
        }
        throw new GuardException("The codec of cache '" + cache + "' must be graph, json, serializer, or the name of a"
                + " GuardCodec or RedisSerializer bean, not '" + name + "'.");
    }
}
