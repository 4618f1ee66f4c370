package dev.redisguard.spring.redis;

/** Where a node listens. */
record Address(String host, int port) {

    @Override
    public String toString() {
        return host + ":" + port;
    }
}
