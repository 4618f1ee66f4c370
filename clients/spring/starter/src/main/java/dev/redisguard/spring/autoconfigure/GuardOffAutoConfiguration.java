package dev.redisguard.spring.autoconfigure;

import dev.redisguard.spring.Activation;
import dev.redisguard.spring.GuardCacheManager;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.context.annotation.Bean;

/** Says why Guard is off, so that nobody believes in a protection that is not there. */
@AutoConfiguration(after = GuardAutoConfiguration.class)
@ConditionalOnMissingBean(GuardCacheManager.class)
public class GuardOffAutoConfiguration {

    @Bean
    SmartInitializingSingleton guardOffNotice(ConfigurableListableBeanFactory beans) {
        return () -> LogFactory.getLog(GuardCacheManager.class).warn("Guard is off: " + Activation.whyOff(beans));
    }
}
