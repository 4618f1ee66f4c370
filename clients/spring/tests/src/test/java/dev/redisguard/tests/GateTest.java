package dev.redisguard.tests;

import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.stream.LongStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class GateTest {

    @AutoClose
    private static final Server SERVER = Server.withGuard();

    @AutoClose
    private static final App APP = App.on(SERVER, List.of(GatedIds.class), "guard.gate-check-interval=500ms");

    @BeforeEach
    void awaitGate() {
        until(() -> APP.health().startsWith("UP"));
        GatedIds.awaitSealed(SERVER);
    }

    @Test
    void aGateSourceBeanKeepsAbsentIdsFromTheOriginAndNoRealOnes() {
        assertThat(GatedIds.loadsOfAbsentIds(APP)).isLessThanOrEqualTo(1);
        List<Long> real = LongStream.range(0, GatedIds.COUNT).boxed().toList();
        assertThat(APP.template().getAll("gated", real, String.class, TemplateTest::rows))
                .hasSameSizeAs(real);
    }
}
