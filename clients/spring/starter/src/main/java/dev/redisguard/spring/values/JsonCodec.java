package dev.redisguard.spring.values;

import dev.redisguard.spring.GuardCodec;
import dev.redisguard.spring.json.Jackson2Codec;
import dev.redisguard.spring.json.Jackson3Codec;
import java.io.IOException;
import java.lang.reflect.Type;
import org.springframework.util.ClassUtils;
import org.springframework.util.function.SingletonSupplier;

/** Plain JSON, read as the declared type, with the Jackson that the application has. */
public final class JsonCodec implements GuardCodec {

    private static final String JACKSON_3 = "tools.jackson.databind.json.JsonMapper";

    private final SingletonSupplier<GuardCodec> jackson;

    public JsonCodec(AllowedClasses allowed) {
        jackson = SingletonSupplier.of(
                () -> ClassUtils.isPresent(JACKSON_3, getClass().getClassLoader())
                        ? new Jackson3Codec(allowed::allows)
                        : new Jackson2Codec(allowed::allows));
    }

    @Override
    public byte[] encode(Object value, Type type) throws IOException {
        return jackson.obtain().encode(value, type);
    }

    /** JSON carries no version. But a field that the entry lacks makes the value longer when it is written again. */
    @Override
    public Object decode(byte[] bytes, Type type) throws IOException {
        Object value = jackson.obtain().decode(bytes, type);
        if (encode(value, type).length != bytes.length) {
            throw new Refusal("its JSON does not fill the same fields when it is read");
        }
        return value;
    }
}
