package dev.redisguard.spring;

import java.util.function.Supplier;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.cache.CacheManager;
import org.springframework.cache.interceptor.AbstractCacheResolver;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperationSource;
import org.springframework.core.Ordered;
import org.springframework.core.PriorityOrdered;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.util.function.SingletonSupplier;

/** Fits Guard into what {@code @EnableCaching}, the cache managers and the transaction managers have set up. */
public final class GuardPostProcessor implements BeanPostProcessor, PriorityOrdered, SmartInitializingSingleton {

    private final ConfigurableListableBeanFactory beans;
    private final Supplier<GuardCacheManager> guard;

    public GuardPostProcessor(ConfigurableListableBeanFactory beans) {
        this.beans = beans;
        // Looked up late: what is changed here is made before ordinary beans may be.
        guard = SingletonSupplier.of(() -> beans.getBean(GuardCacheManager.class));
    }

    /** Ahead of the auto-proxy creator, which makes the interceptor as soon as it is registered itself. */
    @Override
    public int getOrder() {
        return Ordered.LOWEST_PRECEDENCE;
    }

    /** Spring's own interceptor would store every miss without a lease, so it must not be left in charge. */
    @Override
    public void afterSingletonsInstantiated() {
        for (CacheAspectSupport aspect : beans.getBeanProvider(CacheAspectSupport.class)) {
            if (!(aspect instanceof GuardCacheInterceptor)) {
                throw new GuardException(
                        "Guard cannot take the place of " + aspect.getClass().getName()
                                + ". Use @EnableCaching in its default proxy mode, or set guard.enabled=false.");
            }
            // A CachingConfigurer may have made a manager that is no bean.
            if (aspect.getCacheResolver() instanceof AbstractCacheResolver resolver) {
                resolver.setCacheManager(Adoption.around(resolver.getCacheManager(), guard, false));
            }
        }
        new StartUp(beans, guard.get()).run();
    }

    @Override
    public Object postProcessBeforeInitialization(Object bean, String name) {
        OpenSessions.watch(bean);
        return bean;
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof CacheInterceptor stock) {
            return new GuardCacheInterceptor(stock, guard, beans);
        }
        if (bean instanceof CacheOperationSource stock && name.equals("cacheOperationSource")) {
            return new GuardOperations(stock);
        }
        if (bean instanceof CacheManager manager) {
            return Adoption.around(manager, guard, !Activation.isApplicationsOwn(beans, name));
        }
        if (bean instanceof BeanFactoryCacheOperationSourceAdvisor advisor
                && advisor.getOrder() == Ordered.LOWEST_PRECEDENCE) {
            // Outside the transaction advice, so that hits and waiters take no database connection.
            advisor.setOrder(Ordered.LOWEST_PRECEDENCE - 1);
        }
        if (bean instanceof PlatformTransactionManager && bean instanceof ConfigurableTransactionManager manager) {
            manager.addListener(new TransactionClock());
        }
        return bean;
    }
}
