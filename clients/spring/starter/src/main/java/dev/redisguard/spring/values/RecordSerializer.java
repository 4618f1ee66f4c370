package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.Kryo;
import com.esotericsoftware.kryo.kryo5.KryoException;
import com.esotericsoftware.kryo.kryo5.Serializer;
import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.RecordComponent;
import java.util.Arrays;
import java.util.List;
import org.springframework.util.ReflectionUtils;

/** Stores a record's fields, not what its accessors return. Only its constructor can set them. */
final class RecordSerializer extends Serializer<Object> {

    private final Layout layout;
    private final List<Field> fields;
    private final Constructor<?> constructor;

    /** For each parameter, its place among the fields, whose order does not change when components are moved. */
    private final int[] places;

    RecordSerializer(Class<?> type) {
        layout = Layout.of(type);
        fields = layout.storedFields();
        RecordComponent[] components = type.getRecordComponents();
        List<String> names = fields.stream().map(Field::getName).toList();
        places = Arrays.stream(components)
                .mapToInt(component -> names.indexOf(component.getName()))
                .toArray();
        try {
            constructor = ReflectionUtils.accessibleConstructor(
                    type,
                    Arrays.stream(components).map(RecordComponent::getType).toArray(Class<?>[]::new));
        } catch (NoSuchMethodException failure) {
            throw new KryoException(failure);
        }
    }

    @Override
    public void write(Kryo kryo, Output output, Object record) {
        for (Field field : fields) {
            kryo.writeClassAndObject(output, ReflectionUtils.getField(field, record));
        }
    }

    @Override
    public Object read(Kryo kryo, Input input, Class<?> type) {
        Object[] values = new Object[places.length];
        Arrays.setAll(values, i -> kryo.readClassAndObject(input));
        Object[] arguments = new Object[places.length];
        Arrays.setAll(arguments, i -> values[places[i]]);
        try {
            Object record = constructor.newInstance(arguments);
            return layout.readResolve == null ? record : ReflectionUtils.invokeMethod(layout.readResolve, record);
        } catch (ReflectiveOperationException failure) {
            throw new KryoException(failure);
        }
    }
}
