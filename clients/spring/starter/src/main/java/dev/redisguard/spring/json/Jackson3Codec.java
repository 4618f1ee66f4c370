package dev.redisguard.spring.json;

import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.JsonInclude;
import com.fasterxml.jackson.annotation.JsonProperty;
import dev.redisguard.spring.GuardCodec;
import java.lang.reflect.Type;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Predicate;
import tools.jackson.databind.DatabindContext;
import tools.jackson.databind.DeserializationFeature;
import tools.jackson.databind.MapperFeature;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.cfg.DateTimeFeature;
import tools.jackson.databind.cfg.MapperConfig;
import tools.jackson.databind.introspect.Annotated;
import tools.jackson.databind.introspect.AnnotatedMember;
import tools.jackson.databind.introspect.JacksonAnnotationIntrospector;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.jsontype.BasicPolymorphicTypeValidator;

/** JSON with Jackson 3, as in Spring Boot 4. */
public final class Jackson3Codec implements GuardCodec {

    private final Map<Type, ObjectReader> readers = new ConcurrentHashMap<>();
    private final JsonMapper mapper;

    /** {@code allowed} judges the classes that an entry names under {@code @JsonTypeInfo}. */
    public Jackson3Codec(Predicate<Class<?>> allowed) {
        BasicPolymorphicTypeValidator.TypeMatcher subtypes = new BasicPolymorphicTypeValidator.TypeMatcher() {
            @Override
            public boolean match(DatabindContext context, Class<?> type) {
                return allowed.test(type);
            }
        };
        mapper = JsonMapper.builder()
                .annotationIntrospector(new NothingHidden())
                .polymorphicTypeValidator(BasicPolymorphicTypeValidator.builder()
                        .allowIfSubType(subtypes)
                        .build())
                .findAndAddModules()
                .changeDefaultVisibility(visibility -> visibility.withFieldVisibility(Visibility.ANY))
                .enable(MapperFeature.REQUIRE_SETTERS_FOR_GETTERS, MapperFeature.ALLOW_FINAL_FIELDS_AS_MUTATORS)
                .enable(DeserializationFeature.FAIL_ON_MISSING_CREATOR_PROPERTIES)
                .enable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
                .enable(DateTimeFeature.WRITE_DATES_WITH_ZONE_ID)
                .disable(DateTimeFeature.ADJUST_DATES_TO_CONTEXT_TIME_ZONE)
                .build();
    }

    @Override
    public byte[] encode(Object value, Type type) {
        return mapper.writerFor(mapper.constructType(type)).writeValueAsBytes(value);
    }

    @Override
    public Object decode(byte[] bytes, Type type) {
        return readers.computeIfAbsent(type, unknown -> mapper.readerFor(mapper.constructType(type)))
                .readValue(bytes);
    }

    private static final class NothingHidden extends JacksonAnnotationIntrospector {

        private static final long serialVersionUID = 1L;

        @Override
        public boolean hasIgnoreMarker(MapperConfig<?> config, AnnotatedMember member) {
            return false;
        }

        @Override
        public JsonProperty.Access findPropertyAccess(MapperConfig<?> config, Annotated property) {
            return null;
        }

        @Override
        public JsonInclude.Value findPropertyInclusion(MapperConfig<?> config, Annotated property) {
            return JsonInclude.Value.empty();
        }
    }
}
