package dev.redisguard.tests;

import dev.redisguard.spring.CachePurge;
import dev.redisguard.spring.CacheTags;
import java.io.IOException;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.cache.annotation.CacheConfig;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.CachePut;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.interceptor.TransactionAspectSupport;

/** Cached access to a real table. */
@CacheConfig(cacheNames = "ledger")
class Ledger {

    private final JdbcTemplate database;
    private final AtomicInteger loads = new AtomicInteger();

    Ledger(JdbcTemplate database) {
        this.database = database;
        database.execute("DROP TABLE IF EXISTS spring_ledger");
        database.execute("CREATE TABLE spring_ledger (id BIGINT PRIMARY KEY, name TEXT)");
    }

    int loads() {
        return loads.get();
    }

    String select(long id) {
        return database.queryForObject("SELECT name FROM spring_ledger WHERE id = ?", String.class, id);
    }

    String write(long id, String name) {
        database.update("REPLACE INTO spring_ledger VALUES (?, ?)", id, name);
        return name;
    }

    @Cacheable
    @CacheTags("'row:' + #id")
    String find(long id) {
        loads.incrementAndGet();
        return select(id);
    }

    @Transactional
    @Cacheable
    public String findInOwnTransaction(long id) {
        return find(id);
    }

    @Transactional
    @Cacheable
    public String findDryRun(long id) {
        TransactionAspectSupport.currentTransactionStatus().setRollbackOnly();
        return write(id, "dry run");
    }

    @Transactional
    @CacheEvict(key = "#id")
    public void update(long id, String name) {
        write(id, name);
    }

    @Transactional(propagation = Propagation.REQUIRES_NEW)
    @CacheEvict(key = "#id")
    public void updateIndependently(long id, String name) {
        write(id, name);
    }

    @Transactional
    @CachePut(key = "#id")
    public String save(long id, String name) {
        return write(id, name);
    }

    @Transactional
    @CachePurge(tags = "'row:' + #id")
    public void updateAndPurge(long id, String name) {
        write(id, name);
    }

    @Transactional
    @CachePurge(tags = "'row:' + #id")
    public void updateAndComplain(long id, String name) throws IOException {
        write(id, name);
        throw new IOException("committed all the same");
    }

    @Transactional
    @CacheEvict(allEntries = true)
    public void updateAndClear(long id, String name) {
        write(id, name);
    }
}
