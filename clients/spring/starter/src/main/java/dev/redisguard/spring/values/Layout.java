package dev.redisguard.spring.values;

import java.io.Externalizable;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.ObjectStreamClass;
import java.io.Serializable;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import org.springframework.objenesis.ObjenesisStd;
import org.springframework.objenesis.instantiator.ObjectInstantiator;
import org.springframework.util.ClassUtils;
import org.springframework.util.DigestUtils;
import org.springframework.util.ReflectionUtils;
import org.springframework.util.function.SingletonSupplier;

/** What reflection knows of a class: its fields, its serialization hooks, and a fingerprint of its version. */
public final class Layout {

    private static final ClassValue<Layout> ALL = new ClassValue<>() {
        @Override
        protected Layout computeValue(Class<?> type) {
            return new Layout(type);
        }
    };

    /** Null if the class has none. */
    final Method writeReplace;

    /** Null if the class has none. */
    final Method readResolve;

    private final Class<?> type;
    private final List<Field> allFields = new ArrayList<>();
    private final List<Field> storedFields;
    private final SingletonSupplier<ObjectInstantiator<?>> instantiator;
    private final StringBuilder version = new StringBuilder();
    private final long fingerprint;
    private final Class<?> equalsOwner;
    private final boolean hasToString;
    private boolean hasClosedState;
    private boolean hasStreamHooks;
    private boolean isProtobuf;

    private Layout(Class<?> type) {
        this.type = type;
        for (Class<?> level = type; level != null; level = level.getSuperclass()) {
            inspect(level);
        }
        storedFields = allFields.stream()
                .filter(field -> !Modifier.isTransient(field.getModifiers()))
                .toList();
        // Jackson's nodes would travel as JSON text, which rounds their decimals.
        boolean honoursReplacement = isSerializable() && !type.getName().contains(".databind.node.");
        writeReplace = honoursReplacement ? hook("writeReplace") : null;
        readResolve = isSerializable() ? hook("readResolve") : null;
        fingerprint = ByteBuffer.wrap(DigestUtils.md5Digest(version.toString().getBytes(StandardCharsets.UTF_8)))
                .getLong();
        equalsOwner = owner("equals", Object.class);
        hasToString = owner("toString") != Object.class;
        instantiator = SingletonSupplier.of(() -> new ObjenesisStd(false).getInstantiatorOf(type));
    }

    public static Layout of(Class<?> type) {
        return ALL.get(type);
    }

    /** Whether a class is the JDK's, even if {@code --add-opens} has opened it on some instances. */
    public static boolean isJdk(Class<?> type) {
        ClassLoader loader = type.getClassLoader();
        return loader == null || loader == ClassLoader.getPlatformClassLoader();
    }

    /** The instance fields that reflection can reach, transient ones too, in an order that all instances share. */
    public List<Field> allFields() {
        return allFields;
    }

    /** As {@link #allFields}, less the transient ones. */
    public List<Field> storedFields() {
        return storedFields;
    }

    /** Whether an instance has state that its fields here do not show. */
    public boolean hasClosedState() {
        return hasClosedState;
    }

    /** Whether it is more than the JDK's class that it extends, as an ArrayList with a total is. */
    public boolean addsFieldsToJdkClass() {
        return hasClosedState && storedFields.stream().anyMatch(field -> !field.isSynthetic());
    }

    /** A generated message, whose fields change as it is hashed or written. */
    public boolean isProtobuf() {
        return isProtobuf;
    }

    public boolean hasEquals() {
        return equalsOwner != Object.class;
    }

    /** The class that declares its {@code equals}. */
    public Class<?> equalsOwner() {
        return equalsOwner;
    }

    public boolean hasToString() {
        return hasToString;
    }

    /** An instance on which no constructor has run. */
    public Object blank() {
        return instantiator.obtain().newInstance();
    }

    /** Whether only JDK serialization can store it. */
    boolean needsJdkStream() {
        return hasClosedState || hasStreamHooks || isJdk(type);
    }

    boolean isSerializable() {
        return Serializable.class.isAssignableFrom(type);
    }

    /** Changes with a field's name or type, a superclass, or a declared {@code serialVersionUID}. */
    long fingerprint() {
        return fingerprint;
    }

    private void inspect(Class<?> level) {
        version.append('|').append(level.getName());
        isProtobuf |= level.getName().equals("com.google.protobuf.AbstractMessage");
        boolean serializable = Serializable.class.isAssignableFrom(level);
        hasStreamHooks |= serializable && !level.isRecord() && declaresStreamHooks(level);
        Field[] declared = level.getDeclaredFields();
        Arrays.sort(declared, Comparator.comparing(Field::getName));
        for (Field field : declared) {
            if (!Modifier.isStatic(field.getModifiers())) {
                inspect(field, serializable);
            } else if (serializable && field.getName().equals("serialVersionUID")) {
                version.append('#').append(ObjectStreamClass.lookupAny(level).getSerialVersionUID());
            }
        }
    }

    private void inspect(Field field, boolean inSerializableClass) {
        boolean stored = !Modifier.isTransient(field.getModifiers());
        if (stored) {
            version.append(';').append(field.getName()).append(':');
            version.append(field.getGenericType().getTypeName());
        }
        if (!isJdk(field.getDeclaringClass()) && field.trySetAccessible()) {
            allFields.add(field);
        } else {
            hasClosedState |= stored || inSerializableClass;
        }
    }

    private static boolean declaresStreamHooks(Class<?> level) {
        return Externalizable.class.isAssignableFrom(level)
                || Arrays.stream(level.getDeclaredMethods())
                        .anyMatch(method -> is(method, "writeObject", ObjectOutputStream.class)
                                || is(method, "readObject", ObjectInputStream.class));
    }

    private static boolean is(Method method, String name, Class<?> parameter) {
        return method.getName().equals(name) && Arrays.equals(method.getParameterTypes(), new Class<?>[] {parameter});
    }

    private Class<?> owner(String name, Class<?>... parameters) {
        Method method = ClassUtils.getMethodIfAvailable(type, name, parameters);
        return method == null ? Object.class : method.getDeclaringClass();
    }

    private Method hook(String name) {
        Method method = ReflectionUtils.findMethod(type, name);
        boolean applies = method != null
                && method.getReturnType() == Object.class
                && !Modifier.isStatic(method.getModifiers())
                && (method.getDeclaringClass() == type || !Modifier.isPrivate(method.getModifiers()));
        return applies && !isJdk(method.getDeclaringClass()) && method.trySetAccessible() ? method : null;
    }
}
