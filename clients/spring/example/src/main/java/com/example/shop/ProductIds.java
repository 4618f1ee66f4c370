package com.example.shop;

import dev.redisguard.spring.GateSource;
import java.util.function.Consumer;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Component;

/** Keeps ids that exist nowhere away from the database. */
@Component
class ProductIds implements GateSource {

    private final JdbcClient database;

    ProductIds(JdbcClient database) {
        this.database = database;
    }

    @Override
    public String cacheName() {
        return "products";
    }

    @Override
    public long expectedIds() {
        return 100_000;
    }

    @Override
    public void forEachId(Consumer<Object> ids) {
        database.sql("SELECT id FROM shop_product").query(row -> {
            ids.accept(row.getLong(1));
        });
    }
}
