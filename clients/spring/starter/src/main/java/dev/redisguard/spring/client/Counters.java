package dev.redisguard.spring.client;

import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;

/** What has happened in one cache of this process. */
public final class Counters {

    /** Each event, with the meter that shows it. Its tag is its name. */
    public enum Event {
        HIT("guard.reads"),
        NULL("guard.reads"),
        MISS("guard.reads"),
        UNAVAILABLE("guard.reads"),
        FILLED("guard.loads"),
        FENCED("guard.loads"),
        RELEASED("guard.loads"),
        FAILED("guard.loads"),
        UNGUARDED("guard.loads"),
        PUT("guard.writes"),
        EVICTED("guard.writes"),
        CLEARED("guard.writes"),
        DISCARDED("guard.writes"),
        UNSTORABLE("guard.writes"),
        LOCAL_HIT("guard.local");

        private final String meter;

        Event(String meter) {
            this.meter = meter;
        }

        public String meter() {
            return meter;
        }
    }

    private final LongAdder[] counts =
            Stream.generate(LongAdder::new).limit(Event.values().length).toArray(LongAdder[]::new);

    public void add(Event event) {
        counts[event.ordinal()].increment();
    }

    public long get(Event event) {
        return counts[event.ordinal()].sum();
    }
}
