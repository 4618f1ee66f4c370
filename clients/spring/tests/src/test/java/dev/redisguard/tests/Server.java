package dev.redisguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.BufferedOutputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.springframework.util.FileSystemUtils;

/** A real Redis, Valkey or Sentinel process on a free loopback port. */
final class Server implements AutoCloseable {

    final int port = Ports.reserve();

    private final Path directory;
    private final List<String> command = new ArrayList<>(List.of(Support.env("GUARD_SERVER"), "server.conf"));
    private Process process;

    private Server(List<String> config, String... arguments) {
        directory = Support.unchecked(() -> Files.createTempDirectory("guard-spring"));
        List<String> lines = new ArrayList<>(List.of("bind 127.0.0.1", "port " + port));
        lines.addAll(config);
        Support.unchecked(() -> Files.write(directory.resolve("server.conf"), lines));
        command.addAll(List.of(arguments));
        Runtime.getRuntime().addShutdownHook(new Thread(this::close));
        start();
    }

    static Server withGuard(String... config) {
        return new Server(List.of(config), "--save", "", "--loadmodule", Support.env("GUARD_MODULE"));
    }

    static Server withoutGuard() {
        return new Server(List.of("save \"\""));
    }

    static Server sentinel(String... config) {
        return new Server(List.of(config), "--sentinel");
    }

    String address() {
        return "127.0.0.1:" + port;
    }

    void start() {
        process = Support.unchecked(() -> new ProcessBuilder(command)
                .directory(directory.toFile())
                .redirectErrorStream(true)
                .redirectOutput(directory.resolve("log").toFile())
                .start());
        Support.until(() -> {
            assertThat(process.isAlive())
                    .withFailMessage(() -> Support.unchecked(() -> Files.readString(directory.resolve("log"))))
                    .isTrue();
            try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
                return socket.isConnected();
            } catch (IOException notYet) {
                return false;
            }
        });
    }

    void kill() {
        process.destroyForcibly().onExit().join();
    }

    /** Leaves its connections open and unanswered. */
    void freeze() {
        Support.run("sh", "-c", "kill -STOP " + process.pid());
    }

    void thaw() {
        Support.run("sh", "-c", "kill -CONT " + process.pid());
    }

    /** Thaws it while this whole JVM stands still, as in a long collection. */
    void thawWhileThisJvmStops(Duration pause) {
        String script = "kill -STOP %1$d; kill -CONT %2$d; sleep %3$d; kill -CONT %1$d";
        Support.run("sh", "-c", script.formatted(ProcessHandle.current().pid(), process.pid(), pause.toSeconds()));
    }

    /** The output of the server's command-line client. */
    String cli(String... words) {
        List<String> line = new ArrayList<>(
                List.of(Support.env("GUARD_SERVER").replaceAll("-server$", "-cli"), "-p", Integer.toString(port)));
        line.addAll(List.of(words));
        return Support.run(line.toArray(String[]::new));
    }

    /** Stores any bytes, as a plain string. */
    void set(String key, byte[] value) {
        Support.unchecked(() -> {
            try (Socket socket = new Socket(InetAddress.getLoopbackAddress(), port)) {
                var out = new BufferedOutputStream(socket.getOutputStream());
                out.write("*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$%d\r\n"
                        .formatted(key.length(), key, value.length)
                        .getBytes(StandardCharsets.US_ASCII));
                out.write(value);
                out.write(new byte[] {'\r', '\n'});
                out.flush();
                return assertThat(socket.getInputStream().read()).isEqualTo('+');
            }
        });
    }

    /** One field of a reply that is a map. */
    String field(String name, String... words) {
        List<String> lines = cli(words).lines().toList();
        return lines.contains(name) ? lines.get(lines.indexOf(name) + 1) : null;
    }

    String explain(String key, String field) {
        return field(field, "GUARD.EXPLAIN", key);
    }

    void awaitWaiters(String key, int count) {
        Support.until(() -> Integer.parseInt(explain(key, "waiters")) == count);
    }

    long info(String field) {
        return cli("INFO", "everything")
                .lines()
                .filter(line -> line.startsWith(field + ":"))
                .mapToLong(line ->
                        Long.parseLong(line.substring(field.length() + 1).strip()))
                .sum();
    }

    @Override
    public void close() {
        kill();
        FileSystemUtils.deleteRecursively(directory.toFile());
    }
}
