package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.annotation.JsonTypeInfo;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.jsontype.impl.StdTypeResolverBuilder;
import dev.redisguard.spring.GuardCodec;
import dev.redisguard.tests.Model.Card;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Locale;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.io.ResourceLoader;
import org.springframework.data.redis.serializer.RedisSerializer;

@Tag("once")
class CodecsTest {

    private static final String[] SETTINGS = {
        "guard.caches.json.codec=json",
        "guard.caches.typed.codec=typedJson",
        "guard.caches.strings.codec=strings",
        "guard.caches.shouted.codec=shouting"
    };

    @AutoClose
    private static final App APP = App.on(REDIS, List.of(Choices.class), SETTINGS);

    private final long id = newId();

    @Test
    void eachCacheHasTheCodecThatItNames() {
        List.of("json", "typed", "usual").forEach(cache -> APP.template().put(cache, id, new Card("4242")));
        APP.get("shouted", id, () -> "text");
        assertThat(stored("json")).isEqualTo("{\"last4\":\"4242\"}");
        assertThat(stored("typed")).startsWith("{\"@class\":\"" + Card.class.getName());
        assertThat(stored("shouted")).isEqualTo("TEXT");
        assertThat(stored("usual")).contains("OG");
        List.of("json", "typed", "usual")
                .forEach(cache -> assertThat(APP.cache(cache).get(id).get()).isEqualTo(new Card("4242")));
    }

    @ParameterizedTest
    @ValueSource(strings = {"json", "typed"})
    void aValueThatTheChosenCodecWouldChangeIsNotCached(String cache) {
        Model.Customer customer = new Model.Customer("555-0100", "secret");
        assertThat(APP.template().get(cache, id, Model.Customer.class, () -> customer))
                .isSameAs(customer);
        assertThat(REDIS.cli("GUARD.PEEK", "guard:" + cache + "::" + id)).doesNotContain("****");
        assertThat(APP.template().get(cache, id, Model.Customer.class, () -> customer))
                .isSameAs(customer);
    }

    @ParameterizedTest
    @ValueSource(strings = {"usual", "json", "typed", "strings"})
    void anEntryOfTheFirstReleaseOpensWhateverTheCodecIsNow(String cache) {
        REDIS.cli("GUARD.SETJ", "guard:" + cache + "::" + id, "\"text\"");
        assertThat(APP.get(cache, id, noLoad())).isEqualTo("text");
    }

    @Test
    void anotherCodecsEntryIsReloadedAndNotMisread() {
        ONE.get("shouted", id, () -> "old");
        assertThat(APP.get("shouted", id, () -> "new")).isEqualTo("new");
    }

    private String stored(String cache) {
        return REDIS.cli("GUARD.PEEK", "guard:" + cache + "::" + id).substring("hit\n".length());
    }

    @Configuration(proxyBeanMethods = false)
    static class Choices {

        @Bean
        RedisSerializer<Object> typedJson(ResourceLoader application) {
            return new TypedJson(application.getClassLoader());
        }

        @Bean
        RedisSerializer<String> strings() {
            return RedisSerializer.string();
        }

        @Bean
        @ConditionalOnProperty("guard.caches.shouted.codec")
        GuardCodec shouting() {
            return new GuardCodec() {
                @Override
                public byte[] encode(Object value, Type type) {
                    return value.toString().toUpperCase(Locale.ROOT).getBytes(StandardCharsets.UTF_8);
                }

                @Override
                public Object decode(byte[] bytes, Type type) {
                    return new String(bytes, StandardCharsets.UTF_8).toLowerCase(Locale.ROOT);
                }
            };
        }
    }

    /** As applications set up Jackson for the stock cache. */
    static class TypedJson implements RedisSerializer<Object> {

        private final ObjectMapper mapper = new ObjectMapper()
                .setDefaultTyping(new StdTypeResolverBuilder()
                        .init(JsonTypeInfo.Id.CLASS, null)
                        .inclusion(JsonTypeInfo.As.PROPERTY))
                .disable(SerializationFeature.FAIL_ON_EMPTY_BEANS)
                .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);

        TypedJson(ClassLoader classes) {
            mapper.setTypeFactory(mapper.getTypeFactory().withClassLoader(classes));
        }

        @Override
        public byte[] serialize(Object value) {
            return Support.unchecked(() -> mapper.writeValueAsBytes(value));
        }

        @Override
        public Object deserialize(byte[] bytes) {
            return Support.unchecked(() -> mapper.readValue(bytes, Object.class));
        }
    }
}
