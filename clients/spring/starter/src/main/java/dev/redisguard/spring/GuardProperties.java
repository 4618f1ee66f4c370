package dev.redisguard.spring;

import java.time.Duration;
import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.NestedConfigurationProperty;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;

/**
 * The settings under {@code guard}, but for those of single caches. {@link GuardSettings} reads both.
 *
 * @param enabled Whether Guard does anything at all.
 * @param keyPrefix Start of every key. The cache's name, "::" and the id follow it.
 * @param timeout How long Redis may be silent before it counts as down.
 * @param outageMaxLoads Loads that this process runs at once while Redis is down. 0 refuses them all.
 * @param gateCheckInterval How often to look whether a gate must be rebuilt.
 * @param failureExceptions Patterns for the class names of exceptions that mean that the origin failed.
 * @param ignoredExceptions Patterns for exceptions that do not mean so, though they or their causes match the others.
 * @param allowedClasses Classes, packages or patterns that cached values may hold, besides the usual ones.
 * @param defaults Settings of all caches.
 */
@ConfigurationProperties("guard")
public record GuardProperties(
        @DefaultValue("true") boolean enabled,
        @DefaultValue("guard:") String keyPrefix,
        @DefaultValue("500ms") Duration timeout,
        @DefaultValue("16") int outageMaxLoads,
        @DefaultValue("5s") Duration gateCheckInterval,

        @DefaultValue({
            "*.DataAccessException",
            "*.SQLException",
            "*.PersistenceException",
            "*.CannotCreateTransactionException",
            "*.IOException",
            "*TimeoutException",
            "*TimedOutException",
            "*.HttpServerErrorException"
        })
        List<String> failureExceptions,

        @DefaultValue({
            "*NotFoundException",
            "*.NoSuchElementException",
            "*.EmptyResultDataAccessException",
            "*.NoResultException",
            "*.IllegalArgumentException",
            "*.ResponseStatusException"
        })
        List<String> ignoredExceptions,

        @DefaultValue List<String> allowedClasses,
        @DefaultValue @NestedConfigurationProperty CacheSettings defaults) {

    public GuardProperties {
        CacheSettings.check("timeout", timeout, 1, Duration.ofHours(1));
        CacheSettings.check("gate-check-interval", gateCheckInterval, 1, Duration.ofHours(1));
        Assert.isTrue(outageMaxLoads >= 0, "outage-max-loads must be 0 or more");
    }
}
