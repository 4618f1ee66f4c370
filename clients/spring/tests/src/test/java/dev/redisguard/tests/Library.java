package dev.redisguard.tests;

import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.FetchType;
import jakarta.persistence.Id;
import jakarta.persistence.ManyToOne;
import jakarta.persistence.OneToMany;
import jakarta.persistence.PersistenceContext;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import javax.sql.DataSource;
import lombok.Getter;
import lombok.Setter;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.persistenceunit.PersistenceManagedTypes;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.annotation.Transactional;

/** JPA on a real database: entities that are lazy, proxied and in a cycle, and not Serializable. */
@CacheConfig(cacheNames = "library")
class Library {

    @PersistenceContext
    private EntityManager entities;

    @Transactional
    public void insert(long id) {
        Author author = new Author();
        author.setId(id);
        author.setName("old");
        Book book = new Book();
        book.setId(id);
        book.setAuthor(author);
        entities.persist(author);
        entities.persist(book);
    }

    @Transactional
    @CacheEvict(key = "#id")
    public void rename(long id, String name) {
        entities.find(Author.class, id).setName(name);
    }

    @Transactional(readOnly = true)
    @Cacheable(key = "#id")
    public Object find(long id, Function<EntityManager, Object> query) {
        return query.apply(entities);
    }

    <T> T query(Function<EntityManager, T> query) {
        return query.apply(entities);
    }

    @Getter
    @Setter
    @Entity(name = "spring_author")
    public static class Author {
        @Id
        private Long id;

        private String name;

        @OneToMany(mappedBy = "author")
        private List<Book> books = new ArrayList<>();

        @OneToMany(mappedBy = "author")
        private Set<Book> distinctBooks = new HashSet<>();

        @Override
        public String toString() {
            return "Author " + id;
        }
    }

    @Getter
    @Setter
    @Entity(name = "spring_book")
    public static class Book {
        @Id
        private Long id;

        @ManyToOne(fetch = FetchType.LAZY)
        private Author author;
    }

    @Configuration(proxyBeanMethods = false)
    static class Jpa {

        @Bean
        LocalContainerEntityManagerFactoryBean entityManagerFactory(DataSource database) {
            var factory = new LocalContainerEntityManagerFactoryBean();
            factory.setDataSource(database);
            factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
            factory.setManagedTypes(PersistenceManagedTypes.of(Author.class.getName(), Book.class.getName()));
            factory.setJpaPropertyMap(Map.of("hibernate.hbm2ddl.auto", "create"));
            return factory;
        }

        @Bean
        JpaTransactionManager transactionManager(EntityManagerFactory factory) {
            return new JpaTransactionManager(factory);
        }
    }
}
