package dev.redisguard.spring;

import java.util.List;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.core.env.ConfigurableEnvironment;

/** Decides whether Guard has anything to do in an application. */
public final class Activation {

    private static final String HOW_TO_MOVE = " To move one cache to Guard, set guard.caches.NAME.enabled=true; to move"
            + " all, set guard.defaults.enabled=true.";

    private Activation() {}

    /** Null if Guard is on. */
    public static String whyOff(ConfigurableListableBeanFactory beans) {
        ConfigurableEnvironment environment = environment(beans);
        if (!environment.getProperty("guard.enabled", Boolean.class, true)) {
            return "guard.enabled is false.";
        }
        String type = cacheType(beans);
        if (type.equalsIgnoreCase("none")) {
            return "spring.cache.type is none.";
        }
        if (new GuardSettings(environment).enablesAny()) {
            return null;
        }
        if (!type.equalsIgnoreCase("redis")) {
            return "spring.cache.type is " + type + "." + HOW_TO_MOVE;
        }
        List<String> managers = List.of(beans.getBeanNamesForType(CacheManager.class, true, false));
        return managers.isEmpty() || !managers.stream().allMatch(name -> isApplicationsOwn(beans, name))
                ? null
                : "the application has a CacheManager of its own, " + managers + "." + HOW_TO_MOVE;
    }

    /** Whether the application made or chose a cache manager, so that its caches move only when it says so. */
    static boolean isApplicationsOwn(ConfigurableListableBeanFactory beans, String manager) {
        String maker = beans.containsBeanDefinition(manager)
                ? beans.getBeanDefinition(manager).getFactoryBeanName()
                : null;
        boolean automatic = maker != null
                && (maker.startsWith("org.springframework.boot.") || maker.startsWith("dev.redisguard.spring."));
        return !automatic || !cacheType(beans).equalsIgnoreCase("redis");
    }

    private static String cacheType(ConfigurableListableBeanFactory beans) {
        return environment(beans).getProperty("spring.cache.type", "redis");
    }

    private static ConfigurableEnvironment environment(ConfigurableListableBeanFactory beans) {
        return beans.getBean("environment", ConfigurableEnvironment.class);
    }
}
