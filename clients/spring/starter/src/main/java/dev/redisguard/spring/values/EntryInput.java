package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.io.Input;

/** An entry's bytes. Each length in it is checked, so that a damaged entry cannot ask for much memory. */
final class EntryInput extends Input {

    EntryInput(byte[] bytes) {
        super(bytes);
    }

    /** Reads a number of items. */
    static int count(Input input) {
        return checked(input, input.readVarInt(true));
    }

    static int checked(Input input, int count) {
        if (count < 0 || count > input.limit() - input.position()) {
            throw new Refusal("the entry is damaged");
        }
        return count;
    }

    /** Kryo reads a string's length this way: 0 for null, or else one more than its characters. */
    @Override
    public int readVarIntFlag(boolean optimizePositive) {
        int length = super.readVarIntFlag(optimizePositive);
        return length == 0 ? 0 : checked(this, length - 1) + 1;
    }
}
