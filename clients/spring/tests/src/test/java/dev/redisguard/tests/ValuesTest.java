package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static org.assertj.core.api.Assertions.assertThat;

import com.google.protobuf.StringValue;
import dev.redisguard.tests.Model.Card;
import dev.redisguard.tests.Model.Level;
import dev.redisguard.tests.Model.Result;
import dev.redisguard.tests.Shapes.Account;
import dev.redisguard.tests.Shapes.Circle;
import dev.redisguard.tests.Shapes.Order;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.core.ParameterizedTypeReference;
import org.springframework.data.domain.Page;
import org.springframework.data.domain.PageImpl;

@Tag("once")
class ValuesTest {

    private static final Order ORDER = new Order(
            7,
            new BigDecimal("10.50"),
            OffsetDateTime.parse("2026-03-01T10:15:30.123456789+05:30"),
            Optional.of("né 😀"),
            null);

    private static final Object FORMAT_1_VALUE = new Result<>(
            1,
            List.of(
                    new Card("né"),
                    Level.HIGH,
                    BigDecimal.TEN,
                    new TreeMap<>(Map.of("a", LocalDate.EPOCH)),
                    Set.of(1L)));
    private static final String FORMAT_1 =
            "c14f47019379693f0100a26465762e726564697367756172642e74657374732e4d6f64656c24526573756c745d63"
                    + "b515a20be8d20180020234010501006465762e726564697367756172642e74657374732e4d6f64656c24436172e4"
                    + "00f9e31a48a2ce2301030101036ec3a901006465762e726564697367756172642e74657374732e4d6f64656c244c"
                    + "657665ec9d5bffdd7a5b38be484947c81401020a0001006a6176612e7574696c2e547265654d61f0d4d0bc3d18f5"
                    + "5236011caced00057372fffffffd7870707704000000017400013074000131780203010101611a01b20f01013501"
                    + "010902";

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
    void aProtobufMessageComesBack() {
        ONE.template().get("messages", id, StringValue.class, () -> StringValue.of("a"));
        assertThat(ONE.template().get("messages", id, StringValue.class, noLoad()))
                .isEqualTo(StringValue.of("a"));
    }

    @Test
    void aSubclassOfTheDeclaredTypeComesBack() {
        shapes.account(id, Shapes.Admin::new);
        assertThat(shapes.account(id, noLoad())).isInstanceOf(Shapes.Admin.class);
    }

    @Test
    void anEntryThatTheMethodCouldNotHaveReturnedIsReloaded() {
        for (Object other : List.of("text", List.of("text"))) {
            ONE.cache("shapes").put(id, other);
            assertThat(shapes.shapes(id, () -> List.of(new Circle(2)))).containsExactly(new Circle(2));
        }
        var cards = new ParameterizedTypeReference<Result<Page<Card>>>() {};
        ONE.cache("shapes").put(id, new Result<>(0, new PageImpl<>(List.of(new Card("4242")))));
        assertThat(ONE.template().get("shapes", id, cards, noLoad()).getData()).containsExactly(new Card("4242"));
        ONE.cache("shapes").put(id, new Result<>(0, new PageImpl<>(List.of("text"))));
        assertThat(ONE.template()
                        .get("shapes", id, cards, () -> new Result<>(1, null))
                        .getCode())
                .isOne();
    }

    @Test
    @SuppressWarnings({"unchecked", "rawtypes"})
    void aResultWhoseGenericsLieIsCachedAsItIs() {
        List lying = List.of("text");
        shapes.shapes(id, () -> lying);
        assertThat((Object) shapes.shapes(id, noLoad())).isEqualTo(lying);
    }

    /** As release 0.1.0 wrote it. */
    @Test
    void anEntryOfTheFirstReleaseOpens() {
        REDIS.cli(
                "GUARD.SETJ",
                key,
                "{\"1\":[{\"id\":7,\"total\":10.50,\"placed\":\"2026-03-01T10:15:30.123456789+05:30\","
                        + "\"note\":\"a\",\"coupon\":null}]}");
        Order order = new Order(7, ORDER.total(), ORDER.placed(), Optional.of("a"), null);
        assertThat(shapes.nested(id, noLoad())).isEqualTo(Map.of(1L, List.of(order)));
    }

    /** The bytes of the default codec are a format, which later releases must read. */
    @Test
    void anEntryOfThisFormatOpens() {
        REDIS.set(key, HexFormat.of().parseHex(FORMAT_1));
        assertThat(shapes.anything(id, noLoad())).isEqualTo(FORMAT_1_VALUE);
    }

    @Test
    void aDamagedEntryIsReloadedOrReadAndNeverThrows() {
        byte[] sound = HexFormat.of().parseHex(FORMAT_1);
        Random random = new Random(1);
        for (int at = 4; at < sound.length; at++) {
            REDIS.set(key, Arrays.copyOf(sound, at));
            assertThat(shapes.anything(id, () -> "loaded")).isEqualTo("loaded");
            byte[] damaged = sound.clone();
            Arrays.fill(
                    damaged, at, Math.min(at + 4, sound.length), (byte) (random.nextBoolean() ? -1 : random.nextInt()));
            REDIS.set(key, damaged);
            assertThat(shapes.anything(id, () -> "loaded")).isNotNull();
        }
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
}
