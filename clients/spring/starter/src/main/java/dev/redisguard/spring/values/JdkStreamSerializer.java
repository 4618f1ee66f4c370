package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.Kryo;
import com.esotericsoftware.kryo.kryo5.KryoException;
import com.esotericsoftware.kryo.kryo5.Serializer;
import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InvalidClassException;
import java.io.ObjectInputFilter.Status;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.io.ObjectStreamClass;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import org.springframework.util.SerializationUtils;

/**
 * Stores one object by JDK serialization, and hands the objects and classes that it refers to back to Kryo. So they
 * need not be Serializable, pass the allow-list, and keep their identity with the rest of the value.
 */
final class JdkStreamSerializer extends Serializer<Object> {

    // What the stream holds in place of a class's description. Other numbers are those of parts.
    private static final int SLOT = -1;
    private static final int SUPERCLASS = -2;
    private static final int OWN_CLASS = -3;

    /** A hash table has more buckets than entries, and each entry takes a byte at least. */
    private static final int ARRAY_LENGTH_PER_BYTE = 16;

    private final Class<?> type;

    JdkStreamSerializer(Class<?> type) {
        this.type = type;
    }

    @Override
    public void write(Kryo kryo, Output output, Object object) {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        List<Object> parts = new ArrayList<>();
        try (Writer writer = new Writer(bytes, object, parts)) {
            writer.writeObject(object);
        } catch (IOException failure) {
            throw new KryoException(failure);
        }
        output.writeVarInt(bytes.size(), true);
        output.writeBytes(bytes.toByteArray());
        ((GraphKryo) kryo).writeAll(output, parts.toArray());
    }

    @Override
    public Object read(Kryo kryo, Input input, Class<?> ignored) {
        try (Reader reader = new Reader((GraphKryo) kryo, input)) {
            return reader.readWhole();
        } catch (IOException | ClassNotFoundException failure) {
            throw new KryoException(failure);
        }
    }

    /**
     * In the stream a part is its number as a string, which is the quickest thing to read. But the first that could
     * refer back is a slot, whose owner shows the reader the object in the making.
     */
    private record Slot(int part, Object owner) implements Serializable {}

    private final class Writer extends ObjectOutputStream {

        private final Object root;
        private final List<Object> parts;
        private boolean begun;
        private Object owner;
        private Class<?> described = Object.class;

        Writer(ByteArrayOutputStream bytes, Object root, List<Object> parts) throws IOException {
            super(bytes);
            this.root = root;
            this.parts = parts;
            enableReplaceObject(true);
        }

        @Override
        protected Object replaceObject(Object object) {
            if (!begun) {
                begun = true;
                owner = object == root ? root : null;
                return object;
            }
            // The JDK has already swapped a time for its serial form, which would take a stream of its own.
            Object part = object.getClass().getName().equals("java.time.Ser")
                    ? SerializationUtils.clone((Serializable) object)
                    : object;
            if (owner == null || isLeaf(part)) {
                return Integer.toString(add(part));
            }
            Slot slot = new Slot(add(part), owner);
            owner = null;
            return slot;
        }

        @Override
        protected void writeClassDescriptor(ObjectStreamClass descriptor) throws IOException {
            Class<?> next = descriptor.forClass();
            if (next == described.getSuperclass()) {
                writeInt(SUPERCLASS);
            } else {
                writeInt(next == Slot.class ? SLOT : next == type ? OWN_CLASS : add(next));
            }
            described = next;
        }

        private static boolean isLeaf(Object part) {
            return part instanceof Enum || Layout.isJdk(part.getClass()) && part instanceof Comparable;
        }

        private int add(Object part) {
            parts.add(part);
            return parts.size() - 1;
        }
    }

    private final class Reader extends ObjectInputStream {

        private final GraphKryo kryo;
        private final Input input;
        private final int number;
        private final Object[] parts;
        private int partsRead;
        private Class<?> described = Object.class;

        Reader(GraphKryo kryo, Input input) throws IOException {
            super(new ByteArrayInputStream(input.readBytes(EntryInput.count(input))));
            this.kryo = kryo;
            this.input = input;
            number = kryo.references.current();
            parts = new Object[EntryInput.count(input)];
            enableResolveObject(true);
            long longestArray = (long) ARRAY_LENGTH_PER_BYTE * input.limit();
            setObjectInputFilter(next -> next.arrayLength() > longestArray ? Status.REJECTED : Status.ALLOWED);
        }

        Object readWhole() throws IOException, ClassNotFoundException {
            Object object = readObject();
            readParts(parts.length);
            return object;
        }

        @Override
        protected Object resolveObject(Object object) {
            if (object instanceof String part) {
                return part(Integer.parseInt(part));
            }
            if (!(object instanceof Slot slot)) {
                return object;
            }
            kryo.references.setReadObject(number, slot.owner);
            return part(slot.part);
        }

        @Override
        protected ObjectStreamClass readClassDescriptor() throws IOException {
            int code = readInt();
            described = switch (code) {
                case SLOT -> Slot.class;
                case SUPERCLASS -> described.getSuperclass();
                case OWN_CLASS -> type;
                default -> (Class<?>) part(code);
            };
            return ObjectStreamClass.lookupAny(described);
        }

        @Override
        protected Class<?> resolveClass(ObjectStreamClass descriptor) {
            return descriptor.forClass();
        }

        @Override
        protected Class<?> resolveProxyClass(String[] interfaces) throws IOException {
            throw new InvalidClassException("An entry holds no proxies");
        }

        private Object part(int index) {
            readParts(index + 1);
            return parts[index];
        }

        private void readParts(int count) {
            while (partsRead < count) {
                parts[partsRead++] = kryo.readClassAndObject(input);
            }
        }
    }
}
