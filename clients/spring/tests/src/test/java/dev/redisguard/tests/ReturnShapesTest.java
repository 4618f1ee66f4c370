package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.noLoad;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.DynamicTest.dynamicTest;

import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.google.common.collect.ArrayListMultimap;
import com.google.common.collect.ImmutableList;
import com.google.common.collect.ImmutableMap;
import com.google.common.collect.ImmutableSet;
import com.google.common.collect.Range;
import dev.redisguard.tests.Model.Ajax;
import dev.redisguard.tests.Model.Card;
import dev.redisguard.tests.Model.Friend;
import dev.redisguard.tests.Model.Level;
import dev.redisguard.tests.Model.Result;
import dev.redisguard.tests.Model.Tree;
import java.io.ByteArrayInputStream;
import java.io.File;
import java.io.Serializable;
import java.lang.reflect.Proxy;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.net.InetAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.security.KeyPairGenerator;
import java.sql.Timestamp;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.time.Period;
import java.time.YearMonth;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Collections;
import java.util.Comparator;
import java.util.Currency;
import java.util.Date;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.GregorianCalendar;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalInt;
import java.util.PriorityQueue;
import java.util.Set;
import java.util.TimeZone;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.TestFactory;
import org.springframework.data.domain.PageImpl;
import org.springframework.data.domain.PageRequest;
import org.springframework.data.domain.Pageable;
import org.springframework.data.domain.SliceImpl;
import org.springframework.data.domain.Sort;
import org.springframework.http.MediaType;
import org.springframework.http.ResponseEntity;
import org.springframework.security.authentication.UsernamePasswordAuthenticationToken;
import org.springframework.security.core.userdetails.User;
import org.springframework.util.LinkedCaseInsensitiveMap;
import org.springframework.util.LinkedMultiValueMap;

/** Each value is loaded in one application and read in another, by a method that declares only Object. */
@Tag("once")
class ReturnShapesTest {

    private static final BigDecimal PRICE = new BigDecimal("12345678901234567890.10");
    private static final Card CARD = new Card("4242");

    @TestFactory
    Stream<DynamicTest> whatIsShapedForAnApiComesBackAsItWas() {
        Date firstOfMay = Date.from(
                ZonedDateTime.parse("2026-05-01T00:00+08:00[Asia/Shanghai]").toInstant());
        return Stream.of(
                equal("a date with a format", new Model.Holiday(firstOfMay)),
                equal("a masked and an ignored field", new Model.Customer("555-0100", "secret")),
                alike("a getter that adds and a setter that escapes", Model.Picture.of("a.png", "R&D")),
                equal("a wildcard result", new Result<>(0, List.of(CARD))),
                equal("a decimal in an Object", new Result<Object>(0, PRICE)),
                equal("a long that would fit an int", new Result<Object>(0, 1L)),
                equal("rows as maps", List.of(new HashMap<>(Map.of("price", PRICE, "at", new Timestamp(5))))),
                same(
                        "a subclass in a field",
                        new Model.Offer(new Model.PercentRule(10)),
                        it -> it.rule().price(200)),
                equal(
                        "a builder's class",
                        Model.Invoice.builder()
                                .number(1)
                                .total(PRICE)
                                .line("a")
                                .line("b")
                                .build()),
                equal("a sealed interface", List.of(CARD, new Model.Cash())),
                equal("a record that copies", new Model.Tags(List.of("a"))),
                equal("a record whose accessor masks", new Model.Secret("secret")),
                equal("an enum with a body", List.of(Level.HIGH, Level.LOW)),
                equal("a constant that is no enum", new Result<>(0, Model.Status.OPEN)),
                alike("a field that hides its superclass's", new Model.Derived("derived")),
                same("an inner class", new Model.Outer().new Inner(), Model.Outer.Inner::outerName),
                same("a transient field with a first value", new Model.Memo(), it -> it.notes + it.text),
                same("writeObject, with a part that is not Serializable", new Model.Packed(), it -> it.text),
                alike("Externalizable", new Model.External(7)),
                equal("readResolve", Model.Only.get()),
                same("an exception", new Model.NotFound(404), it -> it.code + it.getMessage() + it.getStackTrace()[0]));
    }

    @TestFactory
    Stream<DynamicTest> theValuesOfFrameworksComeBack() {
        Pageable second = PageRequest.of(1, 2, Sort.by(Sort.Order.desc("name").ignoreCase()));
        var plus = new com.baomidou.mybatisplus.extension.plugins.pagination.Page<Card>(2, 10, 55)
                .setRecords(List.of(CARD));
        var helper = new com.github.pagehelper.Page<Card>(2, 10);
        helper.add(CARD);
        helper.setTotal(55);
        var user = User.withUsername("ada")
                .password("hash")
                .roles("A", "B")
                .accountLocked(true)
                .build();
        var row = new LinkedCaseInsensitiveMap<Object>();
        row.put("Price", PRICE);
        var multimap = ArrayListMultimap.create();
        multimap.put("a", CARD);
        return Stream.of(
                equal("Page", new PageImpl<>(List.of(CARD, CARD), second, 55)),
                equal("an unpaged Page", new PageImpl<>(List.of(CARD))),
                equal("Slice", new SliceImpl<>(List.of(CARD), second, true)),
                alike("MyBatis-Plus's IPage", plus),
                same("PageHelper's Page", helper, it -> List.of(it.getTotal(), it.getPageNum(), it.get(0))),
                same(
                        "PageInfo",
                        helper.toPageInfo(),
                        it -> List.of(it.getTotal(), it.getList().get(0))),
                same("UserDetails", user, it -> it + it.getPassword()),
                equal("an Authentication", new UsernamePasswordAuthenticationToken(user, "x", user.getAuthorities())),
                equal("ResponseEntity", ResponseEntity.ok().eTag("\"1\"").body(CARD)),
                equal("MediaType", MediaType.parseMediaType("text/html;charset=UTF-8")),
                same("JdbcTemplate's row", row, it -> List.of(it.get("PRICE"), it.keySet())),
                equal("MultiValueMap", new LinkedMultiValueMap<>(Map.of("a", List.of(1)))),
                equal(
                        "a JSON tree",
                        JsonNodeFactory.instance
                                .objectNode()
                                .put("price", PRICE)
                                .put("id", 1L)),
                equal("Guava's list", ImmutableList.of(CARD, CARD, CARD).subList(0, 2)),
                equal("Guava's set", ImmutableSet.of(1, 2)),
                equal("Guava's map", ImmutableMap.of("a", CARD, "b", CARD)),
                equal("Guava's multimap", multimap),
                equal("Guava's range", Range.atLeast(1)));
    }

    @TestFactory
    Stream<DynamicTest> theValuesOfTheJdkComeBack() {
        ZonedDateTime repeatedHour = ZonedDateTime.parse("2026-10-25T02:30+02:00[Europe/Paris]");
        return Stream.of(
                equal("text with a NUL and a lone surrogate", "a\0\ud800 né 😀"),
                equal("empty text", ""),
                equal("numbers of each kind", List.of((byte) 1, (short) 1, 1, 1L, 1f, 1d, 'c', true)),
                equal("odd doubles", List.of(Double.NaN, -0.0, Double.MIN_VALUE)),
                equal("decimals with a scale", List.of(new BigDecimal("0.00"), new BigDecimal("1E+3"), PRICE)),
                equal("a big integer", BigInteger.TWO.pow(200).negate()),
                equal("bytes", new byte[] {0, -1}),
                equal("a matrix", new int[][] {{1}, {}, null}),
                equal("an array of an interface", new Model.Payment[] {CARD, null}),
                equal("UUID", UUID.randomUUID()),
                equal("a timestamp with nanoseconds", Timestamp.from(Instant.parse("1960-01-01T00:00:00.123456789Z"))),
                equal("SQL's date and time", List.of(new java.sql.Date(1), new java.sql.Time(2))),
                equal("a calendar", GregorianCalendar.from(repeatedHour)),
                equal("a repeated hour", List.of(repeatedHour, repeatedHour.withLaterOffsetAtOverlap())),
                equal("an offset", OffsetDateTime.parse("2026-03-01T10:15:30.123456789+05:30")),
                equal("the ends of time", List.of(LocalDate.MIN, LocalDateTime.MAX, Instant.MIN)),
                equal("spans", List.of(Duration.ofNanos(-1), Period.of(1, -2, 3), YearMonth.of(2026, 2))),
                equal("zones", List.of(ZoneId.of("Asia/Shanghai"), TimeZone.getTimeZone("Asia/Shanghai"))),
                equal("a locale with a script", Locale.forLanguageTag("zh-Hant-TW-u-nu-hanidec")),
                equal("a currency and a charset", List.of(Currency.getInstance("EUR"), StandardCharsets.UTF_16)),
                equal("addresses", List.of(URI.create("mailto:a@example.org"), InetAddress.getLoopbackAddress())),
                equal("files", List.of(new File("a"), Path.of("a", "b"))),
                equal("classes", List.of(Card.class, int.class, String[].class)),
                equal(
                        "optionals in fields",
                        new Result<>(0, List.of(Optional.of(1), Optional.empty(), OptionalInt.of(1)))),
                equal(
                        "a public key",
                        Support.unchecked(() -> KeyPairGenerator.getInstance("EC"))
                                .generateKeyPair()
                                .getPublic()),
                equal("BitSet", BitSet.valueOf(new long[] {5, 7})),
                same("a pattern with flags", Pattern.compile("a", Pattern.CASE_INSENSITIVE), Pattern::flags),
                same("a string builder", new StringBuilder("a"), Object::toString),
                same("atomics", List.of(new AtomicLong(7), new AtomicReference<>(CARD)), Object::toString));
    }

    @TestFactory
    Stream<DynamicTest> collectionsKeepTheirClassAndTheirBehaviour() {
        Map<String, Card> cards = new HashMap<>(Map.of("a", CARD));
        Map<String, Integer> anyCase = new TreeMap<>(String.CASE_INSENSITIVE_ORDER);
        anyCase.put("a", 1);
        Set<Integer> descending = new TreeSet<>(Comparator.reverseOrder());
        descending.addAll(List.of(1, 2));
        Map<Integer, Integer> recent = new LinkedHashMap<>(4, 1, true);
        List.of(1, 2).forEach(i -> recent.put(i, i));
        return Stream.of(
                equal(
                        "immutable ones",
                        List.of(List.of(), Set.of(), Set.of(1), Set.of(1, 2, 3), Map.of(), Map.of(1, 2))),
                equal("a stream's list with a null", Stream.of(1, null).toList()),
                equal("empty ones", List.of(Collections.emptyList(), Collections.emptySet(), Collections.emptyMap())),
                equal("singletons", List.of(Collections.singletonList(null), Collections.singletonMap(1, CARD))),
                equal("an array's list", Arrays.asList(1, null)),
                equal("an unmodifiable map", Collections.unmodifiableMap(cards)),
                equal("an unmodifiable linked list", Collections.unmodifiableList(new LinkedList<>(List.of(CARD)))),
                equal("a synchronized list", Collections.synchronizedList(new ArrayList<>(List.of(CARD)))),
                equal(
                        "concurrent ones",
                        List.of(new ConcurrentHashMap<>(cards), new CopyOnWriteArrayList<>(List.of(1)))),
                equal("those of enums", List.of(EnumSet.of(Level.HIGH), new EnumMap<>(Map.of(Level.HIGH, 1)))),
                equal("an empty EnumMap", new EnumMap<>(Level.class)),
                equal(
                        "a map with null and record keys",
                        new HashMap<>(Collections.singletonMap(null, Map.of(CARD, 1)))),
                equal("properties", System.getProperties().clone()),
                equal(
                        "a hundred thousand rows",
                        IntStream.range(0, 100_000)
                                .mapToObj(i -> new Card("" + i))
                                .toList()),
                same("a map that ignores case", anyCase, it -> it.get("A")),
                same("a set with a comparator", descending, Object::toString),
                same("a map in access order", recent, it -> it.get(1) + it.toString()),
                same(
                        "queues",
                        List.of(new ArrayDeque<>(descending), new PriorityQueue<>(descending)),
                        Object::toString),
                same("a map's subclass", new Ajax().with("data", CARD), it -> it.status + it.toString()),
                view("a sublist", new ArrayList<>(List.of(1, 2, 3)).subList(1, 3), List.of(2, 3)),
                view("a map's keys", cards.keySet(), Set.of("a")),
                view("a map's values", cards.values(), List.of(CARD)),
                view("a map's entries", new ArrayList<>(cards.entrySet()), List.of(Map.entry("a", CARD))));
    }

    @TestFactory
    Stream<DynamicTest> sharedObjectsAndCyclesComeBack() {
        Ajax loop = new Ajax();
        loop.with("result", new Result<>(0, loop));
        Date shared = new Date();
        return Stream.of(
                same(
                        "one object twice",
                        List.of(shared, new Ajax().with("a", shared)),
                        it -> it.get(0) == ((Ajax) it.get(1)).get("a")),
                same("a parent and its child", Tree.ofDepth(1), it -> it.children.get(0).parent == it),
                same(
                        "a cycle through hashed sets",
                        Friend.pair(),
                        it -> it.friends.iterator().next().friends.contains(it)),
                same("a cycle through a map's subclass", loop, it -> ((Result<?>) it.get("result")).getData() == it),
                same("a chain of 100", Tree.ofDepth(100), it -> it.children.size()));
    }

    @TestFactory
    Stream<DynamicTest> whatCannotBeStoredGoesToItsCallerUncached() {
        Supplier<String> lambda = () -> "";
        return Stream.of(
                uncached("a stream", Stream.of(1)),
                uncached("an input stream", new Result<>(0, new ByteArrayInputStream(new byte[1]))),
                uncached("a thread", new Result<>(0, Thread.currentThread())),
                uncached("a lambda", new Result<>(0, lambda)),
                uncached(
                        "a proxy",
                        Proxy.newProxyInstance(
                                null, new Class<?>[] {Serializable.class}, (self, method, arguments) -> 0)),
                uncached("a record that its constructor would change again", new Model.Link("a.png")),
                uncached("a chain deeper than the stack", Tree.ofDepth(100_000)));
    }

    private static DynamicTest equal(String name, Object value) {
        return same(name, value, it -> it);
    }

    private static DynamicTest alike(String name, Object value) {
        return dynamicTest(
                name,
                () -> assertThat(hit(value))
                        .usingRecursiveComparison()
                        .withStrictTypeChecking()
                        .isEqualTo(value));
    }

    @SuppressWarnings("unchecked")
    private static <T> DynamicTest same(String name, T value, Function<T, Object> aspect) {
        return dynamicTest(name, () -> {
            T hit = (T) hit(value);
            assertThat(aspect.apply(hit)).isEqualTo(aspect.apply(value));
            if (!value.getClass().getName().startsWith("com.google.")) {
                assertThat(hit.getClass()).isSameAs(value.getClass());
            }
        });
    }

    private static DynamicTest view(String name, Object value, Object content) {
        return dynamicTest(name, () -> assertThat(hit(value)).isEqualTo(content));
    }

    private static DynamicTest uncached(String name, Object value) {
        return dynamicTest(name, () -> {
            long id = newId();
            assertThat(ONE.bean(Shapes.class).anything(id, () -> value) == value)
                    .isTrue();
            assertThat(TWO.bean(Shapes.class).anything(id, () -> "loaded")).isEqualTo("loaded");
        });
    }

    private static Object hit(Object value) {
        long id = newId();
        ONE.bean(Shapes.class).anything(id, () -> value);
        return TWO.bean(Shapes.class).anything(id, noLoad());
    }
}
