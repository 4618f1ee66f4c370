package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import com.esotericsoftware.kryo.kryo5.util.Pool;
import dev.redisguard.spring.GuardCodec;
import java.lang.reflect.Type;
import java.util.Arrays;
import java.util.function.Function;

/**
 * The default codec: the object graph, with its real classes and fields. An entry is {@link #MARK}, a hash of the type
 * that its writer declared, and Kryo's bytes.
 */
public final class GraphCodec implements GuardCodec {

    /** No UTF-8 text starts with C1, so JSON cannot. The last byte is the format's version. */
    private static final byte[] MARK = {(byte) 0xC1, 'O', 'G', 1};

    private static final int IDLE_KRYOS = 64;
    private static final int FIRST_BUFFER = 1024;

    private final Pool<GraphKryo> kryos;

    public GraphCodec(AllowedClasses allowed) {
        kryos = new Pool<>(true, false, IDLE_KRYOS) {
            @Override
            protected GraphKryo create() {
                return new GraphKryo(allowed);
            }
        };
    }

    static boolean wrote(byte[] bytes) {
        return bytes.length > MARK.length && Arrays.equals(bytes, 0, MARK.length, MARK, 0, MARK.length);
    }

    @Override
    public byte[] encode(Object value, Type type) {
        Output output = new Output(FIRST_BUFFER, -1);
        output.writeBytes(MARK);
        output.writeInt(hash(type));
        return withKryo(kryo -> {
            kryo.writeClassAndObject(output, value);
            return output.toBytes();
        });
    }

    @Override
    public Object decode(byte[] bytes, Type type) {
        Input input = new EntryInput(bytes);
        input.setPosition(MARK.length);
        boolean sameType = input.readInt() == hash(type);
        Object value = withKryo(kryo -> {
            Object read = kryo.readClassAndObject(input);
            kryo.references.finish();
            return read;
        });
        // What a method returned under this very type is right for it, even if its generics lied.
        if (!sameType) {
            DeclaredTypes.requireInDepth(value, type);
        }
        return value;
    }

    private static int hash(Type type) {
        return type.getTypeName().hashCode();
    }

    /** One that failed is in no known state, and is dropped. */
    private <T> T withKryo(Function<GraphKryo, T> work) {
        GraphKryo kryo = kryos.obtain();
        T result = work.apply(kryo);
        kryo.reset();
        kryos.free(kryo);
        return result;
    }
}
