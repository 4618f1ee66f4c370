package dev.redisguard.spring;

import dev.redisguard.spring.client.Entry;
import dev.redisguard.spring.client.Lease;
import dev.redisguard.spring.client.Pipeline;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.function.Consumer;
import org.springframework.cache.Cache.ValueWrapper;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.core.Ordered;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/**
 * What a database transaction owes the caches. Its puts and evictions wait for the commit. So do its fills, unless it
 * is read-only: it may have loaded its own writes. Every fill declares the transaction's age as LAG.
 */
final class Transaction implements TransactionSynchronization {

    private record Fill(Lease lease, Entry entry, long viewStart) {}

    private final long began;
    private final boolean mayFill;
    private final boolean readOnly = TransactionSynchronizationManager.isCurrentTransactionReadOnly();
    private final Map<Writer, Changes> changes = new LinkedHashMap<>();
    private final Map<String, Fill> fills = new HashMap<>();
    private volatile int suspensions;
    private boolean ended;
    private RuntimeException failure;

    private Transaction(Long began) {
        this.began = began == null ? 0 : began;
        Integer isolation = TransactionSynchronizationManager.getCurrentTransactionIsolationLevel();
        mayFill = began != null && !Objects.equals(isolation, TransactionDefinition.ISOLATION_READ_UNCOMMITTED);
        ended = !TransactionSynchronizationManager.isSynchronizationActive();
        if (!ended) {
            TransactionSynchronizationManager.registerSynchronization(this);
            resume();
        }
    }

    /** The transaction of this thread, or null. One whose start was not seen has a snapshot of unknown age. */
    static Transaction current() {
        return join(null);
    }

    /** As {@link #current}, for a transaction that has just begun. */
    static Transaction join(Long began) {
        if (!TransactionSynchronizationManager.isActualTransactionActive()) {
            return null;
        }
        if (began != null) {
            // JTA may have completed the last one on another thread.
            TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
        }
        return TransactionSynchronizationManager.getResource(Transaction.class) instanceof Transaction known
                ? known
                : new Transaction(began);
    }

    int suspensions() {
        return suspensions;
    }

    /** Whether the cache holds what this transaction has since changed. */
    synchronized boolean hasChanged(String key) {
        return !ended && changes.values().stream().anyMatch(each -> each.covers(key));
    }

    /** What the commit will put under a key, or null. */
    synchronized ValueWrapper pendingPut(String key) {
        return changes.values().stream()
                .map(each -> each.pendingPut(key))
                .filter(put -> put != null && !ended)
                .findAny()
                .orElse(null);
    }

    synchronized boolean hasLoaded(String key) {
        return !ended && fills.containsKey(key);
    }

    /** Records a change for after the commit, with all the others for that Redis. False if the transaction is over. */
    synchronized boolean defer(Writer writer, Consumer<Changes> change) {
        if (!ended) {
            Writer first = changes.keySet().stream()
                    .filter(each -> each.invalidations() == writer.invalidations())
                    .findAny()
                    .orElse(writer);
            change.accept(changes.computeIfAbsent(first, none -> new Changes(writer.invalidations())));
        }
        return !ended;
    }

    /** {@code otherView} is when something else that the load may have read from began. */
    void fill(String key, Lease lease, Entry entry, long otherView) {
        long viewStart = otherView - began < 0 ? otherView : began;
        if (mayFill && readOnly) {
            lease.fill(entry, viewStart);
        } else if (!mayFill || !park(key, new Fill(lease, entry, viewStart))) {
            lease.release();
        }
    }

    /** First, so that other callbacks of the commit find the caches up to date. */
    @Override
    public int getOrder() {
        return Ordered.HIGHEST_PRECEDENCE;
    }

    @Override
    public void suspend() {
        suspensions++;
        TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
    }

    @Override
    public void resume() {
        TransactionSynchronizationManager.bindResource(Transaction.class, this);
    }

    @Override
    public synchronized void savepointRollback(Object savepoint) {
        dropValues();
    }

    /** Throwing from {@code afterCommit} skips the callbacks that follow, so a failure is thrown from the last. */
    @Override
    public synchronized void beforeCompletion() {
        if (!changes.isEmpty()) {
            TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
                @Override
                public void afterCommit() {
                    throwFailure();
                }
            });
        }
    }

    @Override
    public void afterCommit() {
        end(STATUS_COMMITTED);
    }

    @Override
    public void afterCompletion(int status) {
        TransactionSynchronizationManager.unbindResourceIfPossible(Transaction.class);
        end(status);
        throwFailure();
    }

    private synchronized boolean park(String key, Fill fill) {
        if (ended) {
            return false;
        }
        fill.lease.park();
        Fill earlier = fills.put(key, fill);
        if (earlier != null) {
            earlier.lease.release();
        }
        return true;
    }

    private synchronized void end(int status) {
        if (ended) {
            return;
        }
        if (status != STATUS_COMMITTED) {
            dropValues();
        }
        // Even a fenced fill answers its waiters, so what the transaction went on to change is not sent at all.
        Set<String> outdated = new HashSet<>(fills.keySet());
        outdated.removeIf(key -> !hasChanged(key));
        ended = true;
        if (status != STATUS_ROLLED_BACK) {
            changes.forEach(this::apply);
        }
        Pipeline.run(() -> fills.forEach((key, fill) -> {
            if (outdated.contains(key)) {
                fill.lease.release();
            } else {
                fill.lease.fill(fill.entry, fill.viewStart);
            }
        }));
    }

    private void apply(Writer first, Changes committed) {
        try {
            CacheErrorHandler handler = first.call().errorHandler;
            try {
                committed.apply();
            } catch (GuardException refusal) {
                if (handler == null) {
                    throw refusal;
                }
                handler.handleCacheEvictError(refusal, first.subject(), "(after a commit)");
            }
        } catch (RuntimeException unacknowledged) {
            failure = unacknowledged;
        }
    }

    /** Nothing that was loaded or put so far can be trusted. */
    private void dropValues() {
        Pipeline.run(() -> fills.values().forEach(fill -> fill.lease.release()));
        fills.clear();
        changes.values().forEach(Changes::evictInsteadOfPuts);
    }

    private synchronized void throwFailure() {
        RuntimeException unreported = failure;
        failure = null;
        if (unreported != null) {
            throw unreported;
        }
    }
}
