package dev.redisguard.spring;

import jakarta.persistence.EntityManager;
import java.util.OptionalLong;
import java.util.function.Consumer;
import org.hibernate.Session;
import org.springframework.beans.DirectFieldAccessor;
import org.springframework.orm.jpa.AbstractEntityManagerFactoryBean;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;

/**
 * The age of this thread's JPA sessions. Open-in-view keeps one for a whole request, and a load is handed the entities
 * that it already holds, however the rows have changed since.
 */
final class OpenSessions {

    private static final ClassLoader LOADER = OpenSessions.class.getClassLoader();
    private static final boolean HAS_JPA = ClassUtils.isPresent("jakarta.persistence.EntityManager", LOADER)
            && ClassUtils.isPresent("org.springframework.orm.jpa.EntityManagerHolder", LOADER);
    private static final boolean HAS_HIBERNATE = HAS_JPA && ClassUtils.isPresent("org.hibernate.Session", LOADER);
    private static final String OPENED = "dev.redisguard.opened";

    private OpenSessions() {}

    /** If the bean makes sessions, has each note when it was opened. */
    static void watch(Object bean) {
        if (HAS_JPA) {
            Jpa.watch(bean);
        }
    }

    /** A load is about to begin. A session that holds nothing yet can hand it nothing old. */
    static void restartIfEmpty() {
        if (HAS_HIBERNATE) {
            Hibernate.restartIfEmpty();
        }
    }

    /**
     * When the oldest was opened, or now if there is none, or nothing if that is unknown.
     *
     * @param inTransaction whether a session of unknown age can be taken for the transaction's own
     */
    static OptionalLong oldest(boolean inTransaction) {
        return HAS_JPA ? Jpa.oldest(inTransaction) : OptionalLong.of(System.nanoTime());
    }

    /** Loaded only with Hibernate, since JPA cannot say what a session holds. */
    private static final class Hibernate {

        static void restartIfEmpty() {
            for (Object resource :
                    TransactionSynchronizationManager.getResourceMap().values()) {
                if (resource instanceof EntityManagerHolder holder
                        && holder.getEntityManager() instanceof Session session
                        && session.getStatistics().getEntityCount() == 0) {
                    session.setProperty(OPENED, System.nanoTime());
                }
            }
        }
    }

    /** Loaded only with JPA. */
    private static final class Jpa {

        @SuppressWarnings("unchecked")
        static void watch(Object bean) {
            if (bean instanceof AbstractEntityManagerFactoryBean factory) {
                Consumer<EntityManager> own = (Consumer<EntityManager>)
                        new DirectFieldAccessor(factory).getPropertyValue("entityManagerInitializer");
                Consumer<EntityManager> stamp = session -> session.setProperty(OPENED, System.nanoTime());
                factory.setEntityManagerInitializer(own == null ? stamp : stamp.andThen(own));
            }
        }

        static OptionalLong oldest(boolean inTransaction) {
            long oldest = System.nanoTime();
            for (Object resource :
                    TransactionSynchronizationManager.getResourceMap().values()) {
                if (resource instanceof EntityManagerHolder holder) {
                    if (holder.getEntityManager().getProperties().get(OPENED) instanceof Long opened) {
                        oldest = opened - oldest < 0 ? opened : oldest;
                    } else if (!inTransaction) {
                        return OptionalLong.empty();
                    }
                }
            }
            return OptionalLong.of(oldest);
        }
    }
}
