package dev.redisguard.spring.values;

import com.esotericsoftware.kryo.kryo5.util.MapReferenceResolver;
import java.util.ArrayList;
import java.util.List;

/** The objects of one entry by number, which is how shared objects and cycles come back as they were. */
final class References extends MapReferenceResolver {

    private final List<Runnable> rehashes = new ArrayList<>();
    private boolean mayHaveCycle;

    /** The number of the object whose serializer has just been called. */
    int current() {
        return readObjects.size() - 1;
    }

    /** Lets the parts of the current object refer to it. Call it before reading any. */
    <T> T publish(T object) {
        setReadObject(current(), object);
        return object;
    }

    /** Fills a hashed collection. In a cycle its keys are still half read, so it is filled again at the end. */
    void fillHashed(Runnable clearAndFill) {
        if (!mayHaveCycle) {
            clearAndFill.run();
            return;
        }
        rehashes.add(clearAndFill);
        try {
            clearAndFill.run();
        } catch (RuntimeException halfReadKey) {
            // If that was not the cause, the second attempt throws too.
        }
    }

    void finish() {
        rehashes.forEach(Runnable::run);
    }

    @Override
    @SuppressWarnings("rawtypes")
    public Object getReadObject(Class type, int id) {
        Object object = super.getReadObject(type, id);
        if (object == null) {
            throw new Refusal("it has a cycle through " + type.getName() + ", which cannot be built before its parts");
        }
        mayHaveCycle |= !Layout.isJdk(type);
        return object;
    }

    @Override
    public void reset() {
        super.reset();
        rehashes.clear();
        mayHaveCycle = false;
    }
}
