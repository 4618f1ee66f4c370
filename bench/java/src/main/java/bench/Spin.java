package bench;

import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.util.Assert;

/** Callers that read as fast as they can. */
final class Spin {
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private final Origin origin;

    /** Null unless the values are pages. */
    private final String shape;

    private final long ids;
    private final int bytes;
    private final int batch;
    private final int callers;
    private final long nanos;

    Spin(String[] words) {
        shape = words[2].startsWith("page-") ? words[2].split("-")[1] : null;
        ids = Long.parseLong(words[3]);
        bytes = Integer.parseInt(words[4]);
        batch = Integer.parseInt(words[5]);
        callers = Integer.parseInt(words[6]);
        nanos = Long.parseLong(words[7]) * 1_000;
        origin = new Origin(words[1], words[2], id -> bytes == 0 ? null : "v".repeat(bytes));
    }

    String run(Rows rows, ObjectProvider<Batches> provider) throws InterruptedException, ExecutionException {
        Batches batches = provider.getIfAvailable();
        var next = new AtomicLong();
        long start = System.nanoTime();
        Callable<Void> caller = () -> {
            while (System.nanoTime() - start < nanos) {
                long first = next.getAndAdd(batch);
                if (shape != null) {
                    var page = rows.page(origin.key(first % ids), () -> {
                        origin.loads.increment();
                        return Pages.of(shape, bytes, first % ids);
                    });
                    Assert.state(page.getNumberOfElements() == bytes, "a wrong page");
                } else if (batch == 1) {
                    String value = origin.read(rows, first % ids);
                    Assert.state((value == null ? 0 : value.length()) == bytes, "a wrong value");
                } else {
                    var keys = LongStream.range(first, first + batch).mapToObj(id -> origin.key(id % ids));
                    Assert.state(batches.read(keys.toList()) == batch, "a value is missing");
                }
            }
            return null;
        };
        for (var result : THREADS.invokeAll(Collections.nCopies(callers, caller))) {
            result.get();
        }
        return "done " + next + " " + origin.loads + " " + (System.nanoTime() - start) / 1_000;
    }
}
