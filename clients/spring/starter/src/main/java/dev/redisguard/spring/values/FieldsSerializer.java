package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.Kryo;
import com.esotericsoftware.kryo.kryo5.KryoException;
import com.esotericsoftware.kryo.kryo5.Serializer;
import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.List;
import org.springframework.util.ReflectionUtils;

/** Copies an object field by field. No getter, setter or annotation has a say. */
final class FieldsSerializer extends Serializer<Object> {

    private final Class<?> type;
    private final Layout layout;
    private final Field[] fields;

    /** Constants such as {@code Status.OPEN} in a class that is no enum, which callers compare by identity. */
    private final List<Field> constants;

    /** Gives transient fields their first values, such as a logger or an empty list. Null if there is no need. */
    private final Constructor<?> constructor;

    FieldsSerializer(Class<?> type) {
        this.type = type;
        layout = Layout.of(type);
        fields = layout.storedFields().toArray(Field[]::new);
        boolean immutable = Arrays.stream(fields).allMatch(field -> Modifier.isFinal(field.getModifiers()));
        constants = Arrays.stream(type.getDeclaredFields())
                .filter(field -> immutable && isConstant(field))
                .toList();
        constructor = Arrays.stream(type.getDeclaredConstructors())
                .filter(each -> fields.length < layout.allFields().size() && each.getParameterCount() == 0)
                .filter(Constructor::trySetAccessible)
                .findAny()
                .orElse(null);
    }

    @Override
    public void write(Kryo kryo, Output output, Object object) {
        try {
            String constant = constantName(object);
            output.writeString(constant);
            for (int i = 0; constant == null && i < fields.length; i++) {
                kryo.writeClassAndObject(output, fields[i].get(object));
            }
        } catch (ReflectiveOperationException failure) {
            throw new KryoException(failure);
        }
    }

    @Override
    public Object read(Kryo kryo, Input input, Class<?> ignored) {
        try {
            String constant = input.readString();
            if (constant != null) {
                return constant(constant);
            }
            Object object = constructor != null ? constructor.newInstance() : layout.blank();
            ((GraphKryo) kryo).references.publish(object);
            for (Field field : fields) {
                field.set(object, kryo.readClassAndObject(input));
            }
            return layout.readResolve == null ? object : ReflectionUtils.invokeMethod(layout.readResolve, object);
        } catch (ReflectiveOperationException failure) {
            throw new KryoException(failure);
        }
    }

    private boolean isConstant(Field field) {
        return Modifier.isStatic(field.getModifiers())
                && Modifier.isFinal(field.getModifiers())
                && field.getType() != Object.class
                && field.getType().isAssignableFrom(type)
                && field.trySetAccessible();
    }

    private String constantName(Object object) throws IllegalAccessException {
        for (Field constant : constants) {
            if (constant.get(null) == object) {
                return constant.getName();
            }
        }
        return null;
    }

    private Object constant(String name) throws IllegalAccessException {
        for (Field constant : constants) {
            if (constant.getName().equals(name)) {
                return constant.get(null);
            }
        }
        throw new Refusal("the entry was written by another version of " + type.getName());
    }
}
