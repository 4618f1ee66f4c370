package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.Kryo;
import com.esotericsoftware.kryo.kryo5.Registration;
import com.esotericsoftware.kryo.kryo5.Serializer;
import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import java.lang.reflect.Array;
import java.lang.reflect.Proxy;
import java.nio.charset.Charset;
import java.nio.file.Path;
import java.util.IdentityHashMap;
import java.util.Map;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.stereotype.Component;

/** Kryo, set up to choose each class's serializer as the package describes. It serves one thread at a time. */
final class GraphKryo extends Kryo {

    final ClassNames names;
    final References references;

    private Map<Object, Object> standIns;

    GraphKryo(AllowedClasses allowed) {
        super(new ClassNames(allowed), new References());
        names = (ClassNames) getClassResolver();
        references = (References) getReferenceResolver();
        setRegistrationRequired(false);
        setOptimizedGenerics(false);
        setAutoReset(false);
        KnownClasses.registerIn(this);
    }

    /** Kryo's serializer for a class whose whole state it is known to keep. */
    Serializer<?> builtIn(Class<?> type) {
        return super.getDefaultSerializer(type);
    }

    void writeAll(Output output, Object[] items) {
        output.writeVarInt(items.length, true);
        for (Object item : items) {
            writeClassAndObject(output, item);
        }
    }

    Object[] readAll(Input input) {
        return fill(new Object[EntryInput.count(input)], input);
    }

    @Override
    public void writeClassAndObject(Output output, Object object) {
        super.writeClassAndObject(output, object == null ? null : standIn(object));
    }

    @Override
    @SuppressWarnings("rawtypes")
    public Registration getRegistration(Class type) {
        Registration known = getClassResolver().getRegistration(type);
        if (known != null) {
            return known;
        }
        if (Proxy.isProxyClass(type) || type.isHidden()) {
            throw new Refusal("it holds a proxy or a lambda, " + type.getName());
        }
        Class<?> parent = type.getSuperclass();
        if (parent != null && parent.isEnum()) {
            return getRegistration(parent);
        }
        if (Charset.class.isAssignableFrom(type)) {
            return getRegistration(Charset.class);
        }
        return type.getName().matches("sun\\.nio\\.fs\\.\\w+Path")
                ? getRegistration(Path.class)
                : getClassResolver().registerImplicit(type);
    }

    @Override
    @SuppressWarnings({"rawtypes", "unchecked"})
    public Serializer getDefaultSerializer(Class type) {
        if (type.isArray()) {
            return arrays(type.getComponentType());
        }
        if (type.isEnum()) {
            return enums(type);
        }
        Layout layout = Layout.of(type);
        if (layout.needsJdkStream()) {
            if (!layout.isSerializable()) {
                throw new Refusal(type.getName() + " is not Serializable, and the JDK hides its state");
            }
            return new JdkStreamSerializer(type);
        }
        if (!layout.isSerializable() && AnnotatedElementUtils.isAnnotated(type, Component.class)) {
            throw new Refusal("it holds the bean " + type.getName() + ", as an inner class does its outer one");
        }
        return type.isRecord() ? new RecordSerializer(type) : new FieldsSerializer(type);
    }

    @Override
    public void reset() {
        super.reset();
        standIns = null;
    }

    /** One stand-in for each object, so that what was shared stays shared. */
    private Object standIn(Object object) {
        Object standIn = StandIns.of(object);
        if (standIn == object) {
            return object;
        }
        if (standIns == null) {
            standIns = new IdentityHashMap<>();
        }
        return standIns.computeIfAbsent(object, first -> standIn);
    }

    private Object[] fill(Object[] items, Input input) {
        for (int i = 0; i < items.length; i++) {
            items[i] = readClassAndObject(input);
        }
        return items;
    }

    private Serializer<Object[]> arrays(Class<?> component) {
        return new Simple<>(
                this::writeAll,
                input -> fill(
                        references.publish((Object[]) Array.newInstance(component, EntryInput.count(input))), input));
    }

    /** By name, so that constants can be added and moved. */
    private static <E extends Enum<E>> Serializer<E> enums(Class<E> type) {
        return new Simple<>(
                (output, constant) -> output.writeString(constant.name()),
                input -> Enum.valueOf(type, input.readString()));
    }
}
