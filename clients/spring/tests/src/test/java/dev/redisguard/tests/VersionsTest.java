package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static org.assertj.core.api.Assertions.assertThat;

import com.fasterxml.jackson.annotation.JsonTypeInfo;
import dev.redisguard.tests.Model.Ajax;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;

/** What an entry may make an application build: only allowed classes, and only the version that was written. */
@Tag("once")
@ExtendWith(OutputCaptureExtension.class)
class VersionsTest {

    private static final String OWN = "dev.redisguard.model.Row";
    private static final String FOREIGN = "org.library.Gadget";
    private static final String BUILT = "dev.redisguard.tests.built";
    private static final String[] CODECS = {
        "guard.caches.json.codec=json", "guard.caches.serializer.codec=typedJson", "guard.caches.graph.codec=graph"
    };

    @TempDir
    private Path directory;

    private final long id = newId();

    @ParameterizedTest
    @ValueSource(
            strings = {
                "{ public String name = \"a\"; public String added = \"b\"; }",
                "{ public String renamed = \"a\"; }",
                "{ public int name = 1; }",
                "{ }"
            })
    void anEntryOfAnotherVersionOfItsClassIsReloadedWithEveryCodec(String changed) {
        ClassLoader before = Release.of(directory, OWN, "{ public String name = \"a\"; }");
        ClassLoader after = Release.of(directory, OWN, changed);
        try (App old = Release.start(before, CODECS);
                App next = Release.start(after, CODECS)) {
            for (String cache : List.of("graph", "json", "serializer")) {
                assertThat(loads(old, cache, before)).isTrue();
                assertThat(loads(old, cache, before)).as(cache).isFalse();
                assertThat(loads(next, cache, after)).as(cache).isTrue();
                assertThat(loads(next, cache, after)).as(cache).isFalse();
            }
        }
    }

    @Test
    void aClassThatOnlyGainedAMethodKeepsItsEntries() {
        ClassLoader before = Release.of(directory, OWN, "implements java.io.Serializable { int a; int b; }");
        ClassLoader after =
                Release.of(directory, OWN, "implements java.io.Serializable { int b; int a; public void c() {} }");
        try (App old = Release.start(before);
                App next = Release.start(after)) {
            assertThat(loads(old, "graph", before)).isTrue();
            assertThat(loads(next, "graph", after)).isFalse();
        }
    }

    @Test
    void anEntryCannotBuildAClassOutsideTheList(CapturedOutput log) {
        String body = "implements java.io.Serializable { static { System.setProperty(\"" + BUILT + "\", \"yes\"); } }";
        ClassLoader writers = Release.of(directory, FOREIGN, body);
        ClassLoader readers = Release.of(directory, FOREIGN, body);
        Object gadget = Release.instance(writers, FOREIGN);
        System.clearProperty(BUILT);
        try (App lenient = Release.start(writers, "guard.allowed-classes=org.library");
                App strict = Release.start(readers)) {
            for (Object value : List.of(gadget, new Ajax().with("a", gadget), new Object[] {gadget.getClass()})) {
                long key = newId();
                lenient.bean(Shapes.class).anything(key, () -> value);
                assertThat(lenient.cache("shapes").get(key)).isNotNull();
                assertThat(strict.cache("shapes").get(key)).isNull();
                assertThat(strict.bean(Shapes.class).anything(key, () -> "loaded"))
                        .isEqualTo("loaded");
            }
            assertThat(System.getProperty(BUILT)).isNull();

            strict.cache("shapes").put(id, Release.instance(readers, FOREIGN));
            assertThat(log.getOut()).contains(FOREIGN + " is not allowed", "guard.allowed-classes");
        }
    }

    @Test
    void aLibrarysClassThatTheCallerDeclaresNeedsNoSetting() {
        ClassLoader library = Release.of(directory, FOREIGN, "{ }");
        try (App app = Release.start(library)) {
            Class<Object> type = typeOf(Release.instance(library, FOREIGN));
            app.template().get("declared", id, type, () -> Release.instance(library, FOREIGN));
            assertThat(app.template().get("declared", id, type, noLoad())).isInstanceOf(type);
        }
    }

    @Test
    void jsonCannotNameAClassOutsideTheListEither() {
        REDIS.cli("GUARD.SETJ", "guard:named::" + id, "{\"content\":{\"@class\":\"java.net.CookieManager\"}}");
        assertThat(ONE.template()
                        .get("named", id, Named.class, () -> new Named("loaded"))
                        .content())
                .isEqualTo("loaded");
    }

    private boolean loads(App app, String cache, ClassLoader release) {
        Object row = Release.instance(release, OWN);
        return app.template().get(cache, id, typeOf(row), () -> row) == row;
    }

    @SuppressWarnings("unchecked")
    private static Class<Object> typeOf(Object value) {
        return (Class<Object>) value.getClass();
    }

    record Named(@JsonTypeInfo(use = JsonTypeInfo.Id.CLASS) Object content) {}
}
