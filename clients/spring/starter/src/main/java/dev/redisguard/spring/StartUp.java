package dev.redisguard.spring;

import dev.redisguard.spring.CachedMethods.Use;
import dev.redisguard.spring.GuardSettings.Group;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Stream;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.BeansException;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.AbstractCacheResolver;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.util.StringUtils;

/** Makes every cache that can be known ahead, so that a bad setting stops start-up, and says what became of each. */
final class StartUp {

    private static final Log LOG = LogFactory.getLog(GuardCacheManager.class);

    private final ConfigurableListableBeanFactory beans;
    private final GuardCacheManager guard;
    private final Map<String, String> guarded = new TreeMap<>();
    private final Set<String> others = new TreeSet<>();

    StartUp(ConfigurableListableBeanFactory beans, GuardCacheManager guard) {
        this.beans = beans;
        this.guard = guard;
    }

    void run() {
        Set<String> filled = new HashSet<>();
        guard.managers().forEach(manager -> filled.addAll(manager.getCacheNames()));
        List<Use> purges = new ArrayList<>();
        for (CacheAspectSupport aspect : beans.getBeanProvider(CacheAspectSupport.class)) {
            for (Use use : CachedMethods.findAll(beans, aspect.getCacheOperationSource())) {
                managersOf(use, aspect).forEach(manager -> {
                    if (open(manager, use.cache()) instanceof GuardCache cache) {
                        cache.values().expect(use.type());
                    } else if (use.needsGuard() && others.contains(use.cache()) && !guarded.containsKey(use.cache())) {
                        throw GuardCacheManager.notGuarded(use.cache());
                    }
                });
                if (use.operation() instanceof Purge) {
                    purges.add(use);
                } else if (use.type() != null) {
                    filled.add(use.cache());
                }
            }
        }
        purges.stream().filter(purge -> !filled.contains(purge.cache())).forEach(this::checkConfigured);
        guard.managers().forEach(manager -> manager.getCacheNames().forEach(name -> open(manager, name)));
        List<String> declared =
                Stream.concat(guarded.keySet().stream(), others.stream()).toList();
        guard.settings().groups().stream()
                .filter(group -> declared.stream().noneMatch(group::appliesTo))
                .forEach(group -> checkUndeclared(group, declared));
        report();
    }

    /** A purge of a misspelt cache would succeed, and leave the one that was meant. */
    private void checkConfigured(Use purge) {
        if (guard.settings().groups().stream().noneMatch(group -> group.appliesTo(purge.cache()))) {
            throw new GuardException(purge.operation().getName() + " names the cache '" + purge.cache()
                    + "', which no annotation fills and no setting names. Correct the name or, if other code fills it,"
                    + " set " + GuardSettings.name(purge.cache(), "enabled") + "=true.");
        }
    }

    private Stream<CacheManager> managersOf(Use use, CacheAspectSupport aspect) {
        String named = use.operation().getCacheManager();
        if (StringUtils.hasText(named) && beans.containsBean(named)) {
            return Stream.of(beans.getBean(named, CacheManager.class));
        }
        return aspect.getCacheResolver() instanceof AbstractCacheResolver resolver
                ? Stream.of(resolver.getCacheManager())
                : guard.managers().stream();
    }

    private Cache open(CacheManager manager, String name) {
        // Settings that contradict each other must not pass for a missing tenant.
        guard.settings().of(name);
        Cache cache;
        try {
            cache = Adoption.undecorated(manager.getCache(name));
        } catch (GuardException | BeansException refusal) {
            throw refusal;
        } catch (RuntimeException noTenantYet) {
            guarded.put(name, name + ": picked by its CacheManager for each call");
            return null;
        }
        if (cache instanceof GuardCache) {
            guarded.put(name, cache.toString());
            guarded.putIfAbsent(cache.getName(), cache.toString());
        } else if (cache != null) {
            others.add(name);
        }
        return cache;
    }

    /** Code may ask for any cache by name, so a name that nothing declares is refused only if it cannot be meant. */
    private void checkUndeclared(Group group, List<String> declared) {
        String name = group.cache();
        String setting = GuardSettings.name(name, "*");
        if (name.contains("::") || name.contains("*")) {
            throw new GuardException(
                    setting + " names no cache: a cache's name is neither a key's prefix nor a pattern.");
        }
        for (String other : declared) {
            if (isSlipFor(name, other)) {
                throw new GuardException(setting + " names no cache of this application, but '" + other
                        + "' is one. Correct the name or, if both exist, list them in spring.cache.cache-names.");
            }
        }
        if (group.isLoose()) {
            return;
        }
        guard.managers().forEach(manager -> open(manager, name));
        if (!guarded.containsKey(name) && !others.contains(name)) {
            throw new GuardException(
                    setting + " names no cache: the CacheManager has none of that name, and makes none.");
        }
        guarded.computeIfPresent(name, (same, line) -> line + " (in no annotation)");
    }

    private boolean isSlipFor(String name, String other) {
        String typed = GuardSettings.loose(name);
        String meant = GuardSettings.loose(other);
        boolean hasOwnSettings = guard.settings().groups().stream().anyMatch(group -> group.appliesTo(other));
        return !hasOwnSettings && (typed.equals(meant) || isOneEditFrom(typed, meant) && !usesTemplate());
    }

    private boolean usesTemplate() {
        return Arrays.stream(beans.getBeanNamesForType(GuardTemplate.class))
                .anyMatch(template -> beans.getDependentBeans(template).length > 0);
    }

    /** A letter added, dropped, changed or swapped with the next, in a name that is long enough to tell. */
    private static boolean isOneEditFrom(String one, String other) {
        int start = Math.max(0, Arrays.mismatch(one.toCharArray(), other.toCharArray()));
        int end = 0;
        while (start + end < Math.min(one.length(), other.length())
                && one.charAt(one.length() - 1 - end) == other.charAt(other.length() - 1 - end)) {
            end++;
        }
        String here = one.substring(start, one.length() - end);
        String there = other.substring(start, other.length() - end);
        boolean swapped = here.length() == 2
                && new StringBuilder(here).reverse().toString().equals(there);
        return other.length() > 4 && (swapped || Math.max(here.length(), there.length()) == 1) && !here.matches("\\d");
    }

    private void report() {
        Set<String> lines = new LinkedHashSet<>(guarded.values());
        StringBuilder report = new StringBuilder("Guard took over " + lines.size() + " caches");
        lines.forEach(line -> report.append("\n    ").append(line));
        LOG.info(report);
        if (!others.isEmpty()) {
            LOG.info("Guard leaves the caches " + others + " to their CacheManager. To move one, set"
                    + " guard.caches.NAME.enabled=true.");
        }
    }
}
