package dev.redisguard.tests;

import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.spawn;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.util.Base64;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class TlsTest {

    private static final String PASSWORD = "secret";

    /** Redisson 3 reads no SSL bundles. */
    private static final String REDISSON = "spring.redis.redisson.config={singleServerConfig: {"
            + "address: 'rediss://127.0.0.1:%d', username: app, password: %s,"
            + " sslTruststore: 'file:%s', sslTruststorePassword: %2$s}}";

    @TempDir
    private Path directory;

    @Test
    void readsAndWaitsUseTheApplicationsTrustAndLogin() throws IOException, GeneralSecurityException {
        KeyStore identity = selfSigned();
        Path certificate = pem("CERTIFICATE", identity.getCertificate("redis").getEncoded());
        Path key = pem(
                "PRIVATE KEY", identity.getKey("redis", PASSWORD.toCharArray()).getEncoded());
        int port = Ports.reserve();
        try (Server server = Server.withGuard(
                        "tls-port " + port,
                        "tls-cert-file " + certificate,
                        "tls-key-file " + key,
                        "tls-auth-clients no",
                        "user app on >" + PASSWORD + " ~* &* +@all");
                App app = new App(
                        List.of(),
                        "spring.data.redis.url=rediss://app:" + PASSWORD + "@127.0.0.1:" + port,
                        "spring.data.redis.ssl.bundle=redis",
                        REDISSON.formatted(port, PASSWORD, directory.resolve("redis.p12")),
                        "spring.ssl.bundle.pem.redis.truststore.certificate=file:" + certificate)) {
            String token = server.field("lease", "GUARD.GET", Catalog.key(1), "HOLD", "1h");
            var waiter = spawn(() -> app.catalog.find(1, noLoad()));
            server.awaitWaiters(Catalog.key(1), 1);
            assertThat(server.cli("CLIENT", "LIST").lines().filter(client -> client.contains("flags=b")))
                    .singleElement()
                    .matches(client -> client.contains("user=app"));
            server.cli("GUARD.SETJ", Catalog.key(1), "\"value\"", "LEASE", token);
            assertThat(waiter.join()).isEqualTo("value");
        }
    }

    private KeyStore selfSigned() throws IOException, GeneralSecurityException {
        Path store = directory.resolve("redis.p12");
        String keytool =
                Path.of(System.getProperty("java.home"), "bin", "keytool").toString();
        Support.run(
                keytool,
                "-genkeypair",
                "-alias",
                "redis",
                "-keyalg",
                "RSA",
                "-dname",
                "CN=redis",
                "-ext",
                "san=ip:127.0.0.1",
                "-keystore",
                store.toString(),
                "-storepass",
                PASSWORD);
        return KeyStore.getInstance(store.toFile(), PASSWORD.toCharArray());
    }

    private Path pem(String label, byte[] content) throws IOException {
        String text = "-----BEGIN %s-----%n%s%n-----END %1$s-----%n"
                .formatted(label, Base64.getMimeEncoder().encodeToString(content));
        return Files.writeString(Files.createTempFile(directory, "tls", ".pem"), text);
    }
}
