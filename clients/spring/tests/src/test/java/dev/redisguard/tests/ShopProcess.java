package dev.redisguard.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;

/** The example service in a JVM of its own. */
final class ShopProcess implements AutoCloseable {

    private static final HttpClient HTTP =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    private final int port = Ports.reserve();
    private final Path log = Support.unchecked(() -> Files.createTempFile("shop", ".log"));
    private final Process process;

    /** {@code launcher} is a command that runs the JVM, or nothing. */
    ShopProcess(Server redis, String... launcher) {
        List<String> command = new ArrayList<>(List.of(launcher));
        command.addAll(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-jar",
                Support.env("GUARD_EXAMPLE_JAR"),
                "--server.port=" + port,
                "--spring.data.redis.port=" + redis.port,
                "--guard.timeout=30s",
                "--guard.defaults.max-wait=60s",
                "--guard.defaults.hold=1h"));
        ProcessBuilder builder =
                new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile());
        builder.environment().putAll(Map.of("FAKETIME_DONT_FAKE_MONOTONIC", "1", "FAKETIME_FORCE_MONOTONIC_FIX", "0"));
        process = Support.unchecked(builder::start);
        Runtime.getRuntime().addShutdownHook(new Thread(this::close));
    }

    void awaitReady() {
        await().atMost(Duration.ofMinutes(3)).until(() -> {
            assertThat(process.isAlive()).as(Files.readString(log)).isTrue();
            return get("/actuator/health")
                    .handle((reply, refused) -> reply != null && reply.statusCode() == 200)
                    .join();
        });
    }

    CompletableFuture<HttpResponse<String>> get(String path) {
        return send(path, HttpRequest.newBuilder());
    }

    CompletableFuture<HttpResponse<String>> put(String path, String json) {
        return send(
                path,
                HttpRequest.newBuilder()
                        .header("Content-Type", "application/json")
                        .PUT(HttpRequest.BodyPublishers.ofString(json)));
    }

    /** Kills it without warning. */
    @Override
    public void close() {
        process.descendants().forEach(ProcessHandle::destroyForcibly);
        process.destroyForcibly().onExit().join();
        Support.unchecked(() -> Files.deleteIfExists(log));
    }

    private CompletableFuture<HttpResponse<String>> send(String path, HttpRequest.Builder request) {
        return HTTP.sendAsync(
                request.uri(URI.create("http://127.0.0.1:" + port + path)).build(),
                HttpResponse.BodyHandlers.ofString());
    }
}
