package dev.redisguard.spring;

import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.cache.interceptor.BeanFactoryCacheOperationSourceAdvisor;
import org.springframework.cache.interceptor.CacheAspectSupport;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.Ordered;
import org.springframework.core.PriorityOrdered;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;

/** Fits Guard into what {@code @EnableCaching} and the transaction managers have set up. */
public final class GuardPostProcessor implements BeanPostProcessor, PriorityOrdered, SmartInitializingSingleton {

    private final BeanFactory beans;

    public GuardPostProcessor(BeanFactory beans) {
        this.beans = beans;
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
        }
    }

    @Override
    public Object postProcessAfterInitialization(Object bean, String name) {
        if (bean instanceof CacheInterceptor stock) {
            // Looked up late: the interceptor is made before ordinary beans may be.
            GuardCacheInterceptor interceptor = new GuardCacheInterceptor(
                    stock, failure -> beans.getBean(GuardCacheManager.class).isOriginFailure(failure));
            interceptor.setBeanFactory(beans);
            return interceptor;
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
