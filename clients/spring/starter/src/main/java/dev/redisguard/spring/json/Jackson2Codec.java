package dev.redisguard.spring.json;

import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.MapperFeature;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.cfg.MapperConfig;
import com.fasterxml.jackson.databind.introspect.Annotated;
import com.fasterxml.jackson.databind.introspect.AnnotatedMember;
import com.fasterxml.jackson.databind.introspect.JacksonAnnotationIntrospector;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.jsontype.BasicPolymorphicTypeValidator;
import dev.redisguard.spring.GuardCodec;
import java.io.IOException;
import java.lang.reflect.Type;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;

/** JSON with Jackson 2, as in Spring Boot 3. */
public final class Jackson2Codec implements GuardCodec {

    private final Map<Type, ObjectReader> readers = new ConcurrentHashMap<>();
    private final JsonMapper mapper;

    /** {@code allowed} judges the classes that an entry names under {@code @JsonTypeInfo}. */
    public Jackson2Codec(Predicate<Class<?>> allowed) {
        BasicPolymorphicTypeValidator.TypeMatcher subtypes = new BasicPolymorphicTypeValidator.TypeMatcher() {
            @Override
            public boolean match(MapperConfig<?> config, Class<?> type) {
                return allowed.test(type);
            }
        };
        mapper = JsonMapper.builder()
                .annotationIntrospector(new NothingHidden())
                .polymorphicTypeValidator(BasicPolymorphicTypeValidator.builder()
                        .allowIfSubType(subtypes)
                        .build())
                .findAndAddModules()
                .visibility(PropertyAccessor.FIELD, Visibility.ANY)
                .enable(MapperFeature.REQUIRE_SETTERS_FOR_GETTERS)
                .enable(DeserializationFeature.FAIL_ON_MISSING_CREATOR_PROPERTIES)
                .enable(DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES)
                .enable(DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
                .enable(SerializationFeature.WRITE_DATES_WITH_ZONE_ID)
                .disable(DeserializationFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
                .disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS)
                .disable(SerializationFeature.FAIL_ON_EMPTY_BEANS)
                .build();
    }

    @Override
    public byte[] encode(Object value, Type type) throws IOException {
        return mapper.writerFor(mapper.constructType(type)).writeValueAsBytes(value);
    }

    @Override
    public Object decode(byte[] bytes, Type type) throws IOException {
        return readers.computeIfAbsent(type, unknown -> mapper.readerFor(mapper.constructType(type)))
                .readValue(bytes);
    }

    private static final class NothingHidden extends JacksonAnnotationIntrospector {

        private static final long serialVersionUID = 1L;

        @Override
        public boolean hasIgnoreMarker(AnnotatedMember member) {
            return false;
        }

        @Override
        public JsonProperty.Access findPropertyAccess(Annotated property) {
            return null;
        }

        @Override
        public JsonInclude.Value findPropertyInclusion(Annotated property) {
            return JsonInclude.Value.empty();
        }
    }
}
