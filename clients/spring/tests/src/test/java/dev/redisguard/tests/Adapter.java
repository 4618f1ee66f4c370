package dev.redisguard.tests;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import dev.redisguard.spring.GateSource;
import dev.redisguard.spring.GuardCacheManager;
import dev.redisguard.spring.GuardTemplate;
import dev.redisguard.spring.GuardUnavailableException;
import dev.redisguard.spring.GuardUnavailableException.Reason;
import io.micrometer.context.ContextRegistry;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.stream.StreamSupport;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.core.NestedExceptionUtils;

/** Turns the conformance suite's lines into calls of {@link GuardTemplate}. See clients/conformance/README.md. */
final class Adapter {

    private static final String CACHE = "items";
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ThreadLocal<String> TENANT = new ThreadLocal<>();

    private final PrintStream out = System.out;
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final AtomicLong loadIds = new AtomicLong();
    private final Map<Long, ConfigurableApplicationContext> clients = new ConcurrentHashMap<>();
    private final Map<Long, BlockingQueue<JsonNode>> loads = new ConcurrentHashMap<>();
    private final Map<Long, CompletableFuture<Void>> cancellations = new ConcurrentHashMap<>();

    public static void main(String[] arguments) {
        Adapter adapter = new Adapter();
        System.setOut(System.err);
        ContextRegistry.getInstance().registerThreadLocalAccessor("tenant", TENANT);
        LeanApp.quieten();
        adapter.say(Map.of("features", List.of("cancel", "context", "local_tier", "gate"), "pending_keys", 100_000));
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))
                .lines()
                .forEach(line -> adapter.hear(Support.unchecked(() -> JSON.readTree(line))));
        System.exit(0);
    }

    private void hear(JsonNode line) {
        if (line.has("id")) {
            cancellations.put(line.get("id").asLong(), new CompletableFuture<>());
        }
        if (line.has("load")) {
            loads.getOrDefault(line.get("load").asLong(), new LinkedBlockingQueue<>())
                    .add(line);
        } else {
            threads.execute(() -> {
                TENANT.set(line.path("context").textValue());
                serve(line);
            });
        }
    }

    /** A call is cancelled by interrupting its thread. */
    private void serve(JsonNode request) {
        long id = request.get("id").asLong();
        AtomicReference<Thread> running = new AtomicReference<>(Thread.currentThread());
        CompletableFuture<Void> cancellation = cancellations.get(id);
        cancellation.thenRun(() -> {
            synchronized (running) {
                Optional.ofNullable(running.get()).ifPresent(Thread::interrupt);
            }
        });
        if (request.has("deadline_ms")) {
            cancellation.completeOnTimeout(null, request.get("deadline_ms").asLong(), TimeUnit.MILLISECONDS);
        }
        Map<String, Object> reply = new HashMap<>(Map.of("id", id));
        try {
            reply.put("result", perform(request));
        } catch (GuardUnavailableException refusal) {
            reply.put("error", refusal.getReason() == Reason.INTERRUPTED ? "cancelled" : "unavailable");
            reply.put("reason", refusal.getReason().name().toLowerCase(Locale.ROOT));
        } catch (RuntimeException | Error failure) {
            boolean thrown = String.valueOf(failure.getMessage()).equals("thrown in " + id);
            reply.put("error", failure instanceof CancellationException ? "cancelled" : thrown ? "thrown" : "other");
            reply.put("message", failure + ", from " + NestedExceptionUtils.getMostSpecificCause(failure));
        }
        synchronized (running) {
            running.set(null);
            Thread.interrupted();
        }
        cancellations.remove(id);
        say(reply);
    }

    private Object perform(JsonNode request) {
        long client = request.get("client").asLong();
        String op = request.get("op").asText();
        if (op.equals("open")) {
            clients.put(client, open(request));
            return "guard:" + CACHE + "::";
        }
        GuardTemplate guard = clients.get(client).getBean(GuardTemplate.class);
        Map<String, List<String>> tags = new ConcurrentHashMap<>();
        String key = request.path("key").asText();
        switch (op) {
            case "get" -> {
                return guard.get(
                        CACHE,
                        key,
                        String.class,
                        () -> load(request, List.of(key), tags).get(key),
                        row -> tags.get(key));
            }
            case "get_many" -> {
                return guard.getAll(
                        CACHE,
                        texts(request.get("keys")),
                        String.class,
                        keys -> load(request, keys, tags),
                        (each, row) -> tags.get(each));
            }
            case "invalidate" -> guard.evictAll(CACHE, texts(request.get("keys")));
            case "purge" -> guard.purgeTags(texts(request.get("tags")).toArray(String[]::new));
            case "clear" -> guard.clear(CACHE);
            case "close" -> clients.remove(client).close();
            case "cancel" ->
                cancellations
                        .getOrDefault(request.get("call").asLong(), new CompletableFuture<>())
                        .complete(null);
            default -> throw new IllegalArgumentException("No such op: " + op);
        }
        return null;
    }

    private ConfigurableApplicationContext open(JsonNode request) {
        ConfigurableApplicationContext context = LeanApp.open(request);
        if (request.path("gate").asBoolean()) {
            context.getBean(GuardCacheManager.class).keepGate(new GateSource() {
                @Override
                public String cacheName() {
                    return CACHE;
                }

                @Override
                public long expectedIds() {
                    return 10_000;
                }

                @Override
                public void forEachId(Consumer<Object> ids) {
                    load(request, List.of(), new HashMap<>()).keySet().forEach(ids);
                }
            });
        }
        return context;
    }

    private Map<String, String> load(JsonNode call, Collection<String> keys, Map<String, List<String>> tags) {
        long id = loadIds.incrementAndGet();
        BlockingQueue<JsonNode> lines = new LinkedBlockingQueue<>();
        loads.put(id, lines);
        Map<String, Object> question = new HashMap<>(Map.of("load", id, "call", call.get("id"), "keys", keys));
        question.put("context", TENANT.get());
        say(question);
        try {
            JsonNode line = lines.take();
            for (; line.has("op"); line = lines.take()) {
                serve(line);
            }
            String message = "thrown in " + call.get("id");
            switch (line.path("throw").asText()) {
                case "failure" -> throw new UncheckedIOException(message, new IOException());
                case "answer" -> throw new SecurityException(message);
                case "panic" -> throw new StackOverflowError(message);
                default -> line.path("tags").properties().forEach(row -> tags.put(row.getKey(), texts(row.getValue())));
            }
            Map<String, String> rows = new HashMap<>();
            line.get("rows")
                    .properties()
                    .forEach(row -> rows.put(row.getKey(), row.getValue().textValue()));
            return rows;
        } catch (InterruptedException interrupt) {
            throw new CancellationException();
        } finally {
            loads.remove(id);
        }
    }

    private void say(Map<String, ?> line) {
        byte[] bytes =
                Support.unchecked(() -> JSON.writeValueAsString(line) + "\n").getBytes(StandardCharsets.UTF_8);
        out.write(bytes, 0, bytes.length);
        out.flush();
    }

    static List<String> texts(JsonNode array) {
        return StreamSupport.stream(array.spliterator(), false)
                .map(JsonNode::asText)
                .toList();
    }
}
