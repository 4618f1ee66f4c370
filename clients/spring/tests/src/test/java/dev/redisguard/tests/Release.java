package dev.redisguard.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.jar.JarEntry;
import java.util.jar.JarOutputStream;
import javax.tools.ToolProvider;
import org.springframework.beans.BeanUtils;
import org.springframework.util.ClassUtils;
import org.springframework.util.StringUtils;

/** Classes compiled while a test runs, to stand for one release of an application, or for a library in its jar. */
final class Release {

    private Release() {}

    /** Compiles one public class into a jar. */
    static ClassLoader of(Path directory, String name, String body) {
        return Support.unchecked(() -> {
            Path work = Files.createTempDirectory(directory, "release");
            int dot = name.lastIndexOf('.');
            String simpleName = name.substring(dot + 1);
            Path source = Files.writeString(
                    work.resolve(simpleName + ".java"),
                    "package %s; public class %s %s".formatted(name.substring(0, dot), simpleName, body));
            assertThat(ToolProvider.getSystemJavaCompiler().run(null, null, null, "-proc:none", source.toString()))
                    .isZero();
            Path jar = work.resolve("release.jar");
            try (JarOutputStream out = new JarOutputStream(Files.newOutputStream(jar))) {
                out.putNextEntry(new JarEntry(name.replace('.', '/') + ".class"));
                Files.copy(work.resolve(simpleName + ".class"), out);
            }
            return new URLClassLoader(new URL[] {jar.toUri().toURL()}, Release.class.getClassLoader());
        });
    }

    static App start(ClassLoader release, String... properties) {
        return new App(
                release,
                List.of(Shapes.class, CodecsTest.Choices.class),
                StringUtils.addStringToArray(properties, "spring.data.redis.port=" + Shared.REDIS.port));
    }

    static Object instance(ClassLoader release, String name) {
        return BeanUtils.instantiateClass(ClassUtils.resolveClassName(name, release));
    }
}
