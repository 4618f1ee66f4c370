package dev.redisguard.tests;

import java.io.IOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.List;

/** Loopback ports that nothing else takes, not even before their server starts or while it restarts. */
final class Ports {

    /** Below the ports that the kernel gives to outgoing connections. */
    private static final int FIRST = 20_000;

    private static final int LAST = 32_000;

    /** As in the Rust tests, the reservation is the UDP port of the same number. */
    private static final List<DatagramSocket> RESERVATIONS = new ArrayList<>();

    private static int next = FIRST;

    private Ports() {}

    static synchronized int reserve() {
        InetAddress loopback = InetAddress.getLoopbackAddress();
        while (next < LAST) {
            int port = next++;
            try {
                RESERVATIONS.add(new DatagramSocket(port, loopback));
                new ServerSocket(port, 1, loopback).close();
                return port;
            } catch (IOException taken) {
                // Try the next.
            }
        }
        throw new IllegalStateException("no free loopback port");
    }
}
