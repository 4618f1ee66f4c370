package dev.redisguard.spring;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.core.log.LogFormatUtils;

/** Warns of what would otherwise be said on every call of one cache. */
final class Warnings {

    private static final Log LOG = LogFactory.getLog(GuardCache.class);

    private final String cache;
    private final Set<String> subjects = ConcurrentHashMap.newKeySet();

    Warnings(String cache) {
        this.cache = cache;
    }

    /** The cause may quote the application's data, so only the debug level shows it. */
    void once(String subject, String message, Throwable cause) {
        if (subjects.add(subject)) {
            LOG.warn(LogFormatUtils.formatValue("Cache '" + cache + "' " + message, -1, true)
                    .replace("\"", ""));
            LOG.debug("The cause of that warning", cause);
        }
    }
}
