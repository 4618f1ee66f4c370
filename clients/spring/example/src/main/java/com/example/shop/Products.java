package com.example.shop;

import java.util.Optional;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Service;
import org.springframework.transaction.annotation.Transactional;

/** Ordinary Spring caching: nothing here knows of Guard. */
@Service
public class Products {

    private final JdbcClient database;

    public Products(JdbcClient database) {
        this.database = database;
    }

    @Cacheable("products")
    public Optional<Product> find(long id) {
        return database.sql("SELECT id, name, cents FROM shop_product WHERE id = ?")
                .param(id)
                .query(Product.class)
                .optional();
    }

    @Transactional
    @CacheEvict(cacheNames = "products", key = "#product.id")
    public void save(Product product) {
        database.sql("REPLACE INTO shop_product VALUES (:id, :name, :cents)")
                .paramSource(product)
                .update();
    }
}
