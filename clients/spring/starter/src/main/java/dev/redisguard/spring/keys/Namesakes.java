package dev.redisguard.spring.keys;

import dev.redisguard.spring.values.AllowedClasses;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Collection;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.core.io.Resource;
import org.springframework.core.io.support.PathMatchingResourcePatternResolver;

/**
 * Knows whether a class's simple name is enough for a key. It looks at the class path, and not at the classes met so
 * far, so that every instance comes to the same answer.
 */
public final class Namesakes {

    private final PathMatchingResourcePatternResolver classPath;
    private final Collection<String> applicationPackages;
    private final Map<Class<?>, Boolean> answers = new ConcurrentHashMap<>();

    public Namesakes(ClassLoader loader, Collection<String> applicationPackages) {
        classPath = new PathMatchingResourcePatternResolver(loader);
        this.applicationPackages = applicationPackages;
    }

    boolean hasNamesake(Class<?> type) {
        return answers.computeIfAbsent(type, this::search);
    }

    private boolean search(Class<?> type) {
        Set<String> owners = Stream.concat(applicationPackages.stream(), Stream.of(type.getPackageName()))
                .filter(name -> !name.isEmpty())
                .map(name -> AllowedClasses.owner(name).replace('.', '/'))
                .collect(Collectors.toSet());
        String name = type.getSimpleName() + ".class";
        String own = "/" + type.getName().replace('.', '/') + ".class";
        try {
            for (String owner : owners) {
                for (Resource file : classPath.getResources("classpath*:" + owner + "/**/*" + name)) {
                    boolean sameName =
                            file.getFilename().replaceFirst(".*\\$\\d*", "").equals(name);
                    if (sameName && !file.getURI().getSchemeSpecificPart().endsWith(own)) {
                        return true;
                    }
                }
            }
            return false;
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }
}
