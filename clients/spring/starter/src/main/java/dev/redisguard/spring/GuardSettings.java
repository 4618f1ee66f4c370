package dev.redisguard.spring;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.PropertySourcesPlaceholdersResolver;
import org.springframework.boot.context.properties.bind.handler.NoUnboundElementsBindHandler;
import org.springframework.boot.context.properties.source.ConfigurationPropertyName;
import org.springframework.boot.context.properties.source.ConfigurationPropertySource;
import org.springframework.boot.context.properties.source.ConfigurationPropertySources;
import org.springframework.boot.context.properties.source.MapConfigurationPropertySource;
import org.springframework.boot.context.properties.source.UnboundElementsSourceFilter;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.util.ObjectUtils;

/**
 * All the settings under {@code guard}. Those of single caches are read here and not by Spring Boot's binder, which
 * would drop the colon from a name such as {@code user:info}.
 */
public final class GuardSettings {

    private static final String CACHES = "guard.caches";
    private static final ConfigurationPropertyName CACHES_NAME = ConfigurationPropertyName.of(CACHES);

    /** It has no effect, and applications may still set it. */
    private static final ConfigurationPropertyName RETIRED =
            ConfigurationPropertyName.of("guard.max-waiting-connections");

    private static final Pattern SETTING = Pattern.compile(
            "guard\\.caches(?:\\.?\"?\\[(?<bracketed>.*)]\"?|\\.(['\"]?)(?<plain>.+)\\2)\\.(?<setting>[^.]+)");

    /**
     * What one source sets for one cache.
     *
     * @param isLoose whether the name is an environment variable's, which has lost its case and its punctuation
     */
    record Group(String cache, boolean isLoose, CacheSettings settings) {

        boolean appliesTo(String name) {
            return isLoose ? loose(name).equals(loose(cache)) : name.equals(cache);
        }
    }

    private final ConfigurableEnvironment environment;
    private final GuardProperties properties;
    private final String applicationPrefix;

    /** In order of precedence. */
    private final List<Group> groups = new ArrayList<>();

    public GuardSettings(ConfigurableEnvironment environment) {
        this.environment = environment;
        List<ConfigurationPropertySource> sources = StreamSupport.stream(
                        ConfigurationPropertySources.get(environment).spliterator(), false)
                .map(source -> source.filter(
                        name -> !CACHES_NAME.equals(name) && !CACHES_NAME.isAncestorOf(name) && !RETIRED.equals(name)))
                .toList();
        properties = binder(sources).bindOrCreate("guard", Bindable.of(GuardProperties.class), strict());
        applicationPrefix = Binder.get(environment)
                .bind("spring.cache.redis.key-prefix", String.class)
                .orElse("");
        environment.getPropertySources().forEach(this::readCaches);
    }

    /** How a cache's setting is written so that any name survives. */
    static String name(String cache, String setting) {
        return CACHES + (cache.matches("[\\w-]+") ? "." + cache : "[" + cache + "]") + "." + setting;
    }

    static String loose(String name) {
        return name.toLowerCase(Locale.ROOT).replaceAll("[^\\p{L}\\d]", "");
    }

    GuardProperties properties() {
        return properties;
    }

    String applicationPrefix() {
        return applicationPrefix;
    }

    /** What every key starts with. */
    String keyPrefix() {
        return applicationPrefix + properties.keyPrefix();
    }

    List<Group> groups() {
        return groups;
    }

    /** Whether the settings ask Guard to take over any cache. */
    boolean enablesAny() {
        return Stream.concat(Stream.of(properties.defaults()), groups.stream().map(Group::settings))
                .anyMatch(settings -> Boolean.TRUE.equals(settings.enabled()));
    }

    /** What is set for this very cache, over the built-in values but not the defaults. */
    CacheSettings ownOf(String cache) {
        return merged(cache, CacheSettings.builtIn());
    }

    CacheSettings of(String cache) {
        return merged(cache, properties.defaults().over(CacheSettings.builtIn()));
    }

    private CacheSettings merged(String cache, CacheSettings base) {
        return Stream.concat(
                        groups.stream().filter(group -> group.appliesTo(cache)).map(Group::settings), Stream.of(base))
                .reduce(CacheSettings::over)
                .orElseThrow();
    }

    private void readCaches(PropertySource<?> source) {
        if (source instanceof EnumerablePropertySource<?> listed) {
            boolean loose = source instanceof SystemEnvironmentPropertySource;
            ConfigurationPropertySource names = loose ? ConfigurationPropertySource.from(source) : bracketed(listed);
            binder(List.of(names))
                    .bind(CACHES, Bindable.mapOf(String.class, CacheSettings.class), strict())
                    .orElse(Map.of())
                    .forEach((cache, settings) -> groups.add(new Group(cache, loose, settings)));
        }
    }

    private static ConfigurationPropertySource bracketed(EnumerablePropertySource<?> source) {
        Map<String, Object> settings = new LinkedHashMap<>();
        for (String name : source.getPropertyNames()) {
            if (!name.startsWith(CACHES)) {
                continue;
            }
            Matcher parts = SETTING.matcher(name);
            if (parts.matches()) {
                String cache = parts.group(parts.group("plain") != null ? "plain" : "bracketed");
                settings.put(CACHES + "[" + cache + "]." + parts.group("setting"), source.getProperty(name));
            } else if (!ObjectUtils.isEmpty(source.getProperty(name))) {
                throw new GuardException(name + " is not of the form guard.caches.NAME.SETTING. In a .properties file,"
                        + " a colon in the name must be written \\: or it ends the name.");
            }
        }
        return new MapConfigurationPropertySource(settings);
    }

    private Binder binder(List<ConfigurationPropertySource> sources) {
        return new Binder(sources, new PropertySourcesPlaceholdersResolver(environment));
    }

    private static BindHandler strict() {
        return new NoUnboundElementsBindHandler(BindHandler.DEFAULT, new UnboundElementsSourceFilter());
    }
}
