package dev.redisguard.spring.client;

import dev.redisguard.spring.GuardException;
import dev.redisguard.spring.GuardUnavailableException.Reason;
import dev.redisguard.spring.redis.Command;
import dev.redisguard.spring.redis.Node;
import dev.redisguard.spring.redis.Replies;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;

/** The callers whose answers will come through an inbox. Each repeats its read every second, in case one was lost. */
final class Waiters {

    private static final long ANSWERED_NANOS = TimeUnit.MINUTES.toNanos(1);

    /** The most repeats of one key in a round trip. */
    private static final int WAVE = 16;

    private record Id(String ticket, String key) {}

    final String inbox = Long.toString(new SecureRandom().nextLong() >>> 1, Character.MAX_RADIX);

    private final Client client;
    private final AtomicLong tickets = new AtomicLong();
    private final Map<Id, Waiter> all = new ConcurrentHashMap<>();

    Waiters(Client client) {
        this.client = client;
    }

    String newTicket() {
        return Long.toString(tickets.incrementAndGet());
    }

    /** Before its read is sent, since the answer can overtake the reply. */
    Waiter add(Waiter waiter) {
        Id id = new Id(waiter.ticket, waiter.key);
        all.put(id, waiter);
        waiter.whenComplete((read, failure) -> all.remove(id));
        return waiter;
    }

    void deliver(String key, Object answer, List<?> tickets) {
        Read read = client.leases.parse(key, answer);
        List<Waiter> answered = new ArrayList<>(tickets.size());
        for (Object ticket : tickets) {
            Waiter waiter = all.get(new Id(Replies.text(ticket), key));
            if (waiter != null && read != Read.WAIT) {
                // Callers that decode can hold up this thread, and a repeat would fetch the value again.
                waiter.askAgainIn(ANSWERED_NANOS);
                answered.add(waiter);
            }
        }
        answered.forEach(waiter -> waiter.hear(waiter.keyspace.adopt(read)));
        if (answered.isEmpty() && read.lease() != null) {
            client.threads.blocking().execute(read::abandon);
        }
    }

    void askAgainSoon(Node primary) {
        all.values().stream()
                .filter(waiter -> client.redis.owner(waiter.key) == primary)
                .forEach(waiter -> waiter.askAgainIn(0));
    }

    void repeatDue() {
        long now = System.nanoTime();
        List<Waiter> due =
                all.values().stream().filter(waiter -> waiter.takeTurn(now)).toList();
        client.perPrimary(due, waiter -> waiter.key, this::repeat);
    }

    long count(Keyspace keyspace) {
        return all.values().stream()
                .filter(waiter -> waiter.keyspace == keyspace && waiter.isWaiting())
                .count();
    }

    void close() {
        all.values().forEach(waiter -> waiter.complete(Read.refused(Reason.LOADING, 0)));
    }

    /** A repeat that comes after the fill brings the whole value, so each key's go in waves, led by a single one. */
    private void repeat(List<Waiter> due) {
        Map<String, Integer> places = new HashMap<>();
        Map<Integer, List<Waiter>> waves = new TreeMap<>();
        for (Waiter waiter : due) {
            int place = places.merge(waiter.key, 1, Integer::sum);
            waves.computeIfAbsent(place == 1 ? 0 : 1 + place / WAVE, first -> new ArrayList<>())
                    .add(waiter);
        }
        for (List<Waiter> wave : waves.values()) {
            long sent = System.nanoTime();
            share(ask(wave), sent);
        }
    }

    /**
     * An answer also serves the key's other waiters, if their calls began before it was asked for. It may be stale, so
     * loaders ask for themselves.
     */
    private void share(Map<String, Read> answers, long askedAt) {
        if (!answers.isEmpty()) {
            List<Waiter> served = all.values().stream()
                    .filter(waiter -> answers.containsKey(waiter.key) && waiter.terms.began() - askedAt < 0)
                    .filter(waiter -> waiter.terms.depth() == 0)
                    .toList();
            served.forEach(waiter -> waiter.askAgainIn(ANSWERED_NANOS));
            served.forEach(waiter -> waiter.hear(answers.get(waiter.key)));
        }
    }

    /** Returns the answers that came without a lease. */
    private Map<String, Read> ask(List<Waiter> due) {
        Map<String, Read> answers = new HashMap<>();
        List<Waiter> asking = new ArrayList<>();
        List<Command> reads = new ArrayList<>();
        Set<String> pending = client.invalidations()
                .pendingAmong(due.stream().map(waiter -> waiter.key).collect(Collectors.toSet()));
        for (Waiter waiter : due) {
            Command read = waiter.withTerms(Command.on("GUARD.GET", waiter.key));
            if (pending.contains(waiter.key)) {
                waiter.replied(Read.DOWN);
            } else if (!waiter.isDone()) {
                asking.add(waiter);
                reads.add(read);
            }
        }
        Iterator<Object> replies = client.redis.callAll(reads).iterator();
        for (Waiter waiter : asking) {
            try {
                Read read = waiter.keyspace.parse(waiter.key, replies.next());
                waiter.replied(read);
                if (read.answered() && read.lease() == null) {
                    answers.put(waiter.key, read);
                }
            } catch (GuardException refusal) {
                waiter.completeExceptionally(refusal);
            }
        }
        return answers;
    }
}
