package dev.redisguard.spring.values;

/** Why a value cannot be stored or read. The message names classes and fields but no data, so it may be logged. */
final class Refusal extends RuntimeException {

    private static final long serialVersionUID = 1L;

    Refusal(String reason) {
        super(reason, null, false, false);
    }
}
