package bench;

import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongFunction;
import java.util.function.Supplier;

/** Where a scenario's loads go, and the names of its keys. */
final class Origin {
    final LongAdder loads = new LongAdder();
    private final boolean brief;
    private final String prefix;
    private final LongFunction<String> source;

    Origin(String cache, String name, LongFunction<String> source) {
        this.brief = cache.equals("brief");
        this.prefix = name + ":";
        this.source = source;
    }

    static LongFunction<String> clock(long micros) {
        return id -> {
            System.out.println("loading");
            sleepUntil(now() + micros);
            return Long.toString(now());
        };
    }

    static LongFunction<String> bulky(long micros) {
        return id -> {
            String moment = clock(micros).apply(id);
            return moment + " ".repeat(1_000_000 - moment.length());
        };
    }

    static String unpadded(String value) {
        int end = value.indexOf(' ');
        return end < 0 ? value : value.substring(0, end);
    }

    static long now() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    static void sleepUntil(long moment) {
        for (long left; (left = moment - now()) > 0; ) {
            LockSupport.parkNanos(left * 1_000);
        }
    }

    String key(long id) {
        String digits = Long.toString(id);
        return prefix + "0".repeat(10 - digits.length()) + digits;
    }

    String read(Rows rows, long id) {
        Supplier<String> load = () -> {
            loads.increment();
            return source.apply(id);
        };
        return brief ? rows.brief(key(id), load) : rows.steady(key(id), load);
    }

    String write(Rows rows, long id) {
        return brief ? rows.update(key(id), () -> Database.update(id)) : rows.invalidate(key(id));
    }
}
