package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.spawn;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.tests.Library.Author;
import dev.redisguard.tests.Library.Book;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.util.List;
import java.util.function.Function;
import org.hibernate.Hibernate;
import org.hibernate.LazyInitializationException;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.orm.jpa.EntityManagerHolder;
import org.springframework.transaction.support.TransactionSynchronizationManager;

@Tag("once")
class JpaTest {

    @AutoClose
    private static final App APP = App.on(
            REDIS,
            List.of(Library.Jpa.class, Library.class),
            "spring.autoconfigure.exclude=",
            "spring.datasource.url=jdbc:" + Support.env("GUARD_MYSQL_URL"));

    private final Library library = APP.bean(Library.class);
    private final long id = newId();

    @BeforeEach
    void insertRows() {
        library.insert(id);
    }

    @Test
    void loadedCollectionsComeBackWithTheirCycle() {
        Author hit = hit(entities -> {
            Author author = entities.find(Author.class, id);
            Hibernate.initialize(author.getBooks());
            Hibernate.initialize(author.getDistinctBooks());
            return author;
        });
        assertThat(hit.getBooks().get(0).getAuthor()).isSameAs(hit);
        assertThat(hit.getDistinctBooks().contains(hit.getBooks().get(0))).isTrue();
    }

    @Test
    void aCollectionThatWasNotLoadedStaysSoAndDoesNotPassForEmpty() {
        Author hit = hit(entities -> entities.find(Author.class, id));
        assertThat(hit.getName()).isEqualTo("old");
        assertThatThrownBy(() -> hit.getBooks().size()).isInstanceOf(LazyInitializationException.class);
    }

    @Test
    void aProxyThatWasNotLoadedKeepsItsId() {
        Book hit = hit(entities -> entities.find(Book.class, id));
        assertThat(hit.getAuthor().getId()).isEqualTo(id);
        assertThat(Hibernate.isInitialized(hit.getAuthor())).isFalse();
    }

    @Test
    void aLoadedProxyAndItsCollectionCanBeTheResult() {
        List<Book> hit = hit(entities -> {
            List<Book> books = entities.find(Book.class, id).getAuthor().getBooks();
            Hibernate.initialize(books);
            return books;
        });
        assertThat(hit.get(0).getAuthor().getName()).isEqualTo("old");
        assertThat(hit.get(0).getAuthor().getBooks()).isSameAs(hit);
    }

    @Test
    void anEntityAsAKeyIsTheSameWhetherProxiedDetachedOrChanged() {
        Author detached = library.query(entities -> entities.find(Author.class, id));
        detached.setName("changed");
        APP.cache("authors").put(detached, "value");
        inView(() -> {
            Author proxy = library.query(entities -> entities.getReference(Author.class, id));
            assertThat(APP.cache("authors").get(proxy, String.class)).isEqualTo("value");
        });
    }

    @Test
    void anEntityThatOpenInViewHeldThroughAnUpdateIsNotCached() {
        inView(() -> {
            library.query(entities -> entities.find(Author.class, id));
            spawn(() -> {
                        library.rename(id, "new");
                        return null;
                    })
                    .join();
            assertThat(name()).isEqualTo("old");
        });
        assertThat(name()).isEqualTo("new");
    }

    @Test
    void withoutAnUpdateOpenInViewCaches() {
        inView(() -> {
            library.query(entities -> entities.find(Author.class, id));
            name();
        });
        assertThat(REDIS.explain("guard:library::" + id, "state")).isEqualTo("fresh");
    }

    @Test
    void aSessionThatHoldsNothingYetCachesWhatWasJustEvicted() {
        inView(() -> {
            APP.cache("library").evict(id);
            name();
        });
        assertThat(REDIS.explain("guard:library::" + id, "state")).isEqualTo("fresh");
    }

    private String name() {
        return ((Author) library.find(id, entities -> entities.find(Author.class, id))).getName();
    }

    @SuppressWarnings("unchecked")
    private <T> T hit(Function<EntityManager, Object> query) {
        library.find(id, query);
        return (T) library.find(id, entities -> noLoad().get());
    }

    /** What Spring's open-in-view filter does around a request. */
    private static void inView(Runnable request) {
        EntityManagerFactory factory = APP.bean(EntityManagerFactory.class);
        try (EntityManager session = factory.createEntityManager()) {
            TransactionSynchronizationManager.bindResource(factory, new EntityManagerHolder(session));
            request.run();
        } finally {
            TransactionSynchronizationManager.unbindResource(factory);
        }
    }
}
