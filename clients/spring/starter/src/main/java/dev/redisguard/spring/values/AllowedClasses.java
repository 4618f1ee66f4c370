package dev.redisguard.spring.values;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.security.CodeSource;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.springframework.core.ResolvableType;
import org.springframework.core.io.ClassPathResource;
import org.springframework.util.ClassUtils;
import org.springframework.util.PatternMatchUtils;

/** The classes that an entry may make the application build. */
public final class AllowedClasses {

    /** Second parts of a package's name that many owners share, so that the third names the owner. */
    private static final Set<String> SHARED = Set.of(
            "github",
            "gitlab",
            "gitee",
            "co",
            "com",
            "org",
            "net",
            "gov",
            "edu",
            "ac",
            "apache",
            "eclipse",
            "google",
            "alibaba",
            "springframework");

    private final ClassLoader loader;
    private final List<String> patterns = new ArrayList<>(usualValues());
    private final Set<Type> seen = ConcurrentHashMap.newKeySet();
    private final Set<String> declared = ConcurrentHashMap.newKeySet();

    /**
     * @param applicationPackages where the application's beans live
     * @param more patterns as in {@code allowed-classes.txt}
     */
    public AllowedClasses(ClassLoader loader, Collection<String> applicationPackages, List<String> more) {
        this.loader = loader;
        applicationPackages.forEach(name -> patterns.add(owner(name) + ".*"));
        patterns.addAll(more);
    }

    /** The package of whoever owns another: {@code com.acme} for {@code com.acme.shop.web}. */
    public static String owner(String packageName) {
        List<String> parts = List.of(packageName.split("\\."));
        int length = parts.size() > 1 && SHARED.contains(parts.get(1)) ? 3 : 2;
        return String.join(".", parts.subList(0, Math.min(length, parts.size())));
    }

    /** Allows a type that the application's code asks a cache for, and the declared types of its fields. */
    public void allowDeclared(Type type) {
        if (!seen.contains(type)) {
            synchronized (this) {
                visit(ResolvableType.forType(type));
            }
        }
    }

    public boolean allows(Class<?> type) {
        if (type.isArray()) {
            return type.componentType().isInterface() || allows(type.componentType());
        }
        return type.isPrimitive()
                || patterns.stream().anyMatch(pattern -> matches(pattern, type))
                || !Layout.isJdk(type) && (declared.contains(outermost(type)) || isInNoJar(type));
    }

    /** Finds a class without running any of its code. */
    Class<?> find(String name) {
        try {
            return ClassUtils.forName(name, loader);
        } catch (ClassNotFoundException | LinkageError missing) {
            throw new Refusal("a class in the entry does not exist here");
        }
    }

    private void visit(ResolvableType type) {
        if (type == ResolvableType.NONE || !seen.add(type.getType())) {
            return;
        }
        visit(type.getComponentType());
        for (ResolvableType argument : type.getGenerics()) {
            visit(argument);
        }
        Class<?> raw = type.toClass();
        if (!raw.isArray() && !Layout.isJdk(raw)) {
            declared.add(outermost(raw));
            try {
                Layout.of(raw).storedFields().forEach(field -> visit(ResolvableType.forField(field)));
            } catch (LinkageError | TypeNotPresentException optionalDependency) {
                // No value of this class can be stored, and the first to be tried will say so.
            }
        }
    }

    private static boolean matches(String pattern, Class<?> type) {
        return pattern.equals(type.getPackageName())
                || pattern.equals(outermost(type))
                || PatternMatchUtils.simpleMatch(pattern, type.getName());
    }

    /** By name, since classes compiled for Java 8 know no nest. */
    private static String outermost(Class<?> type) {
        return type.getName().split("\\$", 2)[0];
    }

    /** Libraries come in jars. What comes from a directory, or from BOOT-INF/classes, is the application's. */
    private static boolean isInNoJar(Class<?> type) {
        CodeSource source = type.getProtectionDomain().getCodeSource();
        String location = source == null ? "" : String.valueOf(source.getLocation());
        return location.matches(".*/(BOOT|WEB)-INF/classes!?/(!/)?|file:[^!]*/");
    }

    private static List<String> usualValues() {
        try {
            return new ClassPathResource("allowed-classes.txt", AllowedClasses.class)
                    .getContentAsString(StandardCharsets.UTF_8)
                    .lines()
                    .filter(line -> !line.isBlank() && !line.startsWith("#"))
                    .toList();
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }
}
