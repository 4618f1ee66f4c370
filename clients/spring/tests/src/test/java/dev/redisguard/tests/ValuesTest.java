package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.GuardException;
import dev.redisguard.tests.Shapes.Account;
import dev.redisguard.tests.Shapes.Circle;
import dev.redisguard.tests.Shapes.Order;
import java.math.BigDecimal;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class ValuesTest {

    private static final Order ORDER = new Order(
            7,
            new BigDecimal("10.50"),
            OffsetDateTime.parse("2026-03-01T10:15:30.123456789+05:30"),
            Optional.of("né 😀"),
            null);

    private final Shapes shapes = ONE.bean(Shapes.class);
    private final long id = newId();
    private final String key = "guard:shapes::" + id;

    @Test
    void aGenericResultComesBackEqual() {
        Map<Long, List<Order>> value = Map.of(1L, List.of(ORDER));
        shapes.nested(id, () -> value);
        assertThat(shapes.nested(id, noLoad())).isEqualTo(value);
    }

    @Test
    void aTypeVariableIsResolvedAgainstTheBean() {
        shapes.inherited(id, () -> List.of(ORDER));
        assertThat(shapes.inherited(id, noLoad())).contains(List.of(ORDER));
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aFutureOfAnOptionalComesBackEqual(boolean present) {
        Optional<Order> value = Optional.of(ORDER).filter(order -> present);
        shapes.later(id, () -> value).join();
        assertThat(shapes.later(id, noLoad()).join()).isEqualTo(value);
    }

    @Test
    void declaredSubtypesComeBack() {
        shapes.shapes(id, () -> List.of(new Circle(2)));
        assertThat(shapes.shapes(id, noLoad())).containsExactly(new Circle(2));
    }

    @Test
    void fieldsHiddenFromTheApiAreKeptAndDerivedGettersAreNot() {
        Account loaded = shapes.account(id, () -> new Account().named("a"));
        assertThat(shapes.account(id, noLoad())).usingRecursiveComparison().isEqualTo(loaded);
        assertThat(REDIS.cli("GUARD.PEEK", key)).doesNotContain("Hello");
    }

    @Test
    void aValueThatWouldComeBackAsAnotherClassIsRefused() {
        assertThatThrownBy(() -> shapes.account(id, Shapes.Admin::new))
                .isInstanceOf(GuardException.class)
                .hasMessageContainingAll("Admin", "@JsonSubTypes");
        assertThatThrownBy(() -> shapes.anything(id, () -> List.of(1L))).isInstanceOf(GuardException.class);
        assertThat(REDIS.explain(key, "state")).isEqualTo("missing");
    }

    @Test
    void anEntryCannotNameAClassToInstantiate() {
        REDIS.cli("GUARD.SETJ", key, "{\"@class\":\"java.util.Date\"}");
        assertThat(shapes.anything(id, noLoad())).isEqualTo(Map.of("@class", "java.util.Date"));
    }

    @ParameterizedTest
    @ValueSource(strings = {"{\"diameter\":4}", "{}", "not json", "null"})
    void aHundredReadersOfLastReleasesFormatCauseOneReloadAndNoErrors(String old) {
        REDIS.cli("GUARD.SETJ", "guard:circles::" + id, old);
        AtomicInteger loads = new AtomicInteger();
        var readers = spawn(
                100,
                i -> Shared.either(i)
                        .template()
                        .get("circles", id, Circle.class, () -> new Circle(loads.incrementAndGet())));
        assertThat(results(readers)).containsOnly(new Circle(1));
    }

    @Test
    void keysOfSeveralPartsNeverRunTogether() {
        assertThat(shapes.pair("a, b", "c")).isEqualTo("a, b|c");
        assertThat(shapes.pair("a", "b, c")).isEqualTo("a|b, c");
        assertThat(shapes.pair("null", "")).isEqualTo("null|");
        assertThat(shapes.pair("\\0", null)).isEqualTo("\\0|null");
        assertThat(shapes.pair(null, "\\0")).isEqualTo("null|\\0");
    }

    @Test
    void aKeyWithNoTextOfItsOwnIsRefused() {
        assertThatThrownBy(() -> ONE.template().evict("shapes", new Account()))
                .hasMessageContainingAll("Account", "toString");
    }
}
