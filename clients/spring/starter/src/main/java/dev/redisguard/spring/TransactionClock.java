package dev.redisguard.spring;

import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;

/** Notes when each transaction begins, which bounds the age of its snapshot. */
final class TransactionClock implements TransactionExecutionListener {

    private static final ThreadLocal<Long> BEGAN = new ThreadLocal<>();

    @Override
    public void beforeBegin(TransactionExecution transaction) {
        BEGAN.set(System.nanoTime());
    }

    @Override
    public void afterBegin(TransactionExecution transaction, Throwable beginFailure) {
        if (beginFailure == null && transaction.isNewTransaction()) {
            Transaction.join(BEGAN.get());
        }
        BEGAN.remove();
    }

    @Override
    public void afterRollback(TransactionExecution transaction, Throwable rollbackFailure) {
        Call.noteRollback();
    }
}
