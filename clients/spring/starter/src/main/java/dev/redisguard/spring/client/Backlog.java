package dev.redisguard.spring.client;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;

/** Invalidations to send again, each with the time that it was last added. Past a bound, they are widened. */
final class Backlog {

    private record Item(Invalidation invalidation, long added) {}

    private final int bound;
    private final Map<Object, Item> items = new ConcurrentHashMap<>();

    Backlog(int bound) {
        this.bound = bound;
    }

    boolean hasRoomFor(Invalidation invalidation) {
        return items.size() < bound || items.containsKey(invalidation.identity());
    }

    synchronized void add(Invalidation invalidation) {
        Invalidation kept = hasRoomFor(invalidation) ? invalidation : invalidation.widened();
        items.put(kept.identity(), new Item(kept, System.nanoTime()));
    }

    /** All that was added before this call. */
    synchronized List<Invalidation> all() {
        return stream().toList();
    }

    /** Removes these, unless they were added again since that time. */
    void settle(List<Invalidation> sent, long time) {
        sent.forEach(
                each -> items.computeIfPresent(each.identity(), (same, item) -> item.added - time < 0 ? null : item));
    }

    void forgetBefore(long time) {
        items.values().removeIf(item -> item.added - time < 0);
    }

    Stream<Invalidation> stream() {
        return items.values().stream().map(Item::invalidation);
    }

    boolean hasKey(String key) {
        return items.containsKey(key);
    }

    boolean isEmpty() {
        return items.isEmpty();
    }
}
