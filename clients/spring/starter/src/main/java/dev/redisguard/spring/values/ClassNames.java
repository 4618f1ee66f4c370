package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.Registration;
import com.esotericsoftware.kryo.kryo5.io.Input;
import com.esotericsoftware.kryo.kryo5.io.Output;
import com.esotericsoftware.kryo.kryo5.util.DefaultClassResolver;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;

/** Every class that an entry names passes through here: it must be allowed, and be the version that was written. */
final class ClassNames extends DefaultClassResolver {

    private final AllowedClasses allowed;
    private final Map<String, Class<?>> admitted = new HashMap<>();
    private final Map<Class<?>, Integer> written = new IdentityHashMap<>();
    private final List<Class<?>> read = new ArrayList<>();

    ClassNames(AllowedClasses allowed) {
        this.allowed = allowed;
    }

    /** Spells a class out the first time in an entry, and gives its number after that. */
    void write(Output output, Class<?> type) {
        Integer number = written.putIfAbsent(type, written.size() + 1);
        output.writeVarInt(number == null ? 0 : number, true);
        if (number == null) {
            output.writeString(admit(type.getName()).getName());
            output.writeLong(Layout.of(type).fingerprint());
        }
    }

    Class<?> read(Input input) {
        int number = input.readVarInt(true);
        if (number > 0) {
            return read.get(number - 1);
        }
        Class<?> type = admit(input.readString());
        if (input.readLong() != Layout.of(type).fingerprint()) {
            throw new Refusal("the entry was written by another version of " + type.getName());
        }
        read.add(type);
        return type;
    }

    @Override
    @SuppressWarnings("rawtypes")
    protected void writeName(Output output, Class type, Registration registration) {
        output.writeVarInt(NAME + 2, true);
        write(output, registration.getType());
    }

    @Override
    protected Registration readName(Input input) {
        return kryo.getRegistration(read(input));
    }

    @Override
    public void reset() {
        written.clear();
        read.clear();
    }

    private Class<?> admit(String name) {
        Class<?> type = admitted.get(name);
        if (type == null) {
            type = allowed.find(name);
            if (!allowed.allows(type)) {
                throw new Refusal(type.getTypeName() + " is not allowed. If it is plain data, add it to"
                        + " guard.allowed-classes");
            }
            admitted.put(name, type);
        }
        return type;
    }
}
