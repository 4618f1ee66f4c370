package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.newId;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import com.google.common.collect.ImmutableList;
import com.google.protobuf.StringValue;
import dev.redisguard.tests.Model.Card;
import dev.redisguard.tests.Model.Level;
import dev.redisguard.tests.Model.Tree;
import java.sql.Timestamp;
import java.time.Instant;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Currency;
import java.util.Date;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TimeZone;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import lombok.AllArgsConstructor;
import lombok.Data;
import lombok.EqualsAndHashCode;
import lombok.ToString;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.data.domain.PageRequest;
import org.springframework.data.domain.Pageable;
import org.springframework.data.domain.Sort;
import org.springframework.security.core.userdetails.User;

@Tag("once")
class KeysTest {

    private final String cache = "keys" + newId();

    static Stream<Arguments> unambiguous() {
        return Stream.of(
                arguments("a, b=c", "a, b=c"),
                arguments("items[0]", "items[0]"),
                arguments(42L, "42"),
                arguments(Level.HIGH, "HIGH"),
                arguments(new Date(5), "5"),
                arguments(LocalDate.of(2026, 5, 1), "2026-05-01"),
                arguments(Currency.getInstance("EUR"), "EUR"),
                arguments(Optional.of(1), "Optional[1]"),
                arguments(SimpleKey.EMPTY, "[]"),
                arguments(new SimpleKey("a,b", null, "", 1), "[a\\,b,\\0,\\e,1]"),
                arguments(new SimpleKey("a", List.of(1, 2)), "[a,[1\\,2]]"),
                arguments(new SimpleKey((Object) new int[] {1, 2}), "[[1\\,2]]"),
                arguments(Map.of("b", 2, "a", 1), "[a=1,b=2]"),
                arguments(new Card("4242"), "Card[4242]"),
                arguments(PageRequest.of(1, 2), PageRequest.of(1, 2).toString()),
                arguments(new Composite("acme-1", "7"), "acme-1:7"),
                arguments(new Hex(255), "ff"),
                arguments(search("a b", 0), "KeysTest.Search(name=a b)"));
    }

    @ParameterizedTest
    @MethodSource("unambiguous")
    void aKeyThatWasUnambiguousKeepsItsBytes(Object key, String id) {
        ONE.cache(cache).put(key, "value");
        assertThat(REDIS.cli("KEYS", "guard:" + cache + "::*")).isEqualTo("guard:" + cache + "::" + id);
    }

    @ParameterizedTest
    @ValueSource(strings = {"{id}", "[{id},{id}]"})
    void guardctlSpellsKeysAsTheCacheDoes(String template) {
        String ids = Support.run(
                "../../conformance/gate-odd-ids", "redis://" + REDIS.address(), "guard:" + cache + "::", template);
        Function<String, Object> key = id -> template.equals("{id}") ? id : new SimpleKey(id, id);
        assertThat(ids.lines())
                .hasSizeGreaterThan(20)
                .allMatch(id -> id.equals(ONE.cache(cache).get(key.apply(id), () -> id)));
        assertThat(ONE.cache(cache).get(key.apply("43"), () -> "found")).isNull();
    }

    private static List<Object> different() {
        return Stream.concat(differentPlainKeys(), differentObjects()).toList();
    }

    private static Stream<Object> differentPlainKeys() {
        return Stream.of(
                new SimpleKey("a", "b"),
                List.of("a", "b"),
                List.of("b", "a"),
                Set.of("a", "b"),
                new String[] {"a", "b"},
                new SimpleKey((Object) new String[] {"a", "b"}),
                "[a,b]",
                "[\\list,a,b]",
                new SimpleKey("a, b", "c"),
                new SimpleKey("a", "b, c"),
                new SimpleKey("\\0", null),
                new SimpleKey(null, "\\0"),
                new SimpleKey("x", List.of("a")),
                new SimpleKey("x", Set.of("a")),
                new SimpleKey("x", "[a]"),
                SimpleKey.EMPTY,
                List.of(),
                Set.of(),
                Map.of(),
                "?",
                "\ud800",
                "\ud801");
    }

    private static Stream<Object> differentObjects() {
        return Stream.of(
                "a".repeat(70_000) + 1,
                "a".repeat(70_000) + 2,
                search("a", 0),
                search("a", 1),
                search("a", 2),
                search("1", 1),
                search("1", 2),
                search(null, 0),
                search("null", 0),
                new Composite("a:b", "c"),
                new Composite("a", "b:c"),
                new Bare(1),
                new Bare(2),
                new Bare(Set.of(new Bare(1))),
                new Card("4242"),
                "Card[4242]",
                new Span(1),
                new Other.Span(1),
                new Filter(null),
                new Filter(false),
                new PagedMap(1),
                new PagedMap(2),
                Pageable.unpaged(),
                Pageable.unpaged(Sort.by("name")),
                PageRequest.of(0, 1),
                Optional.of(search("b", 1)),
                Optional.of(search("b", 2)),
                Timestamp.from(Instant.parse("2026-10-25T00:30:00Z")),
                Timestamp.from(Instant.parse("2026-10-25T01:30:00Z")),
                Tree.ofDepth(1),
                Tree.ofDepth(2));
    }

    @Test
    void differentArgumentsNeverShareAnEntryAndEachFindsItsOwnOnAnotherInstance() {
        List<Object> keys = different();
        IntStream.range(0, keys.size()).forEach(i -> ONE.cache(cache).put(keys.get(i), i));
        assertThat(different().stream().map(key -> TWO.cache(cache).get(key, Integer.class)))
                .containsExactlyElementsOf(
                        IntStream.range(0, keys.size()).boxed().toList());
    }

    static Stream<Arguments> equal() {
        StringValue written = StringValue.of("a");
        written.toByteArray();
        return Stream.of(
                arguments(StringValue.of("a"), written),
                arguments(new LinkedHashSet<>(List.of(1, 2)), new LinkedHashSet<>(List.of(2, 1))),
                arguments(new ArrayList<>(List.of(1, 2)), ImmutableList.of(1, 2)),
                arguments(new Bare(new LinkedHashSet<>(List.of(1, 2))), new Bare(new LinkedHashSet<>(List.of(2, 1)))),
                arguments(new Traced(Set.of(1), "trace 1"), new Traced(Set.of(1), null)),
                arguments(
                        User.withUsername("ada").password("old").build(),
                        User.withUsername("ada").password("new").build()),
                arguments(new ShowsIdentity(1), new ShowsIdentity(1)),
                arguments(new Composite("acme", "7"), "acme:7"));
    }

    @ParameterizedTest
    @MethodSource("equal")
    void equalArgumentsShareAnEntry(Object one, Object other) {
        ONE.cache(cache).put(one, "value");
        assertThat(TWO.cache(cache).get(other, String.class)).isEqualTo("value");
    }

    @Test
    void aTimestampIsTheSameKeyInEveryTimeZone() {
        TimeZone own = TimeZone.getDefault();
        ONE.cache(cache).put(new Timestamp(0), "value");
        TimeZone.setDefault(TimeZone.getTimeZone("Asia/Kathmandu"));
        try {
            assertThat(TWO.cache(cache).get(new Timestamp(0), String.class)).isEqualTo("value");
        } finally {
            TimeZone.setDefault(own);
        }
    }

    @Test
    void aFieldThatToStringHidesStaysOutOfTheKeysName() {
        ONE.cache(cache).put(new Bare("secret"), "value");
        assertThat(REDIS.cli("KEYS", "guard:" + cache + "::*")).contains("Bare").doesNotContain("secret");
    }

    @Test
    void anArgumentWithNothingButItsIdentityIsNeverCached() {
        Object key = new SimpleKey(1, new Object());
        assertThat(ONE.cache(cache).get(key, () -> "first")).isEqualTo("first");
        assertThat(ONE.cache(cache).get(key, () -> "second")).isEqualTo("second");
        assertThat(REDIS.cli("KEYS", "guard:" + cache + "::*")).isEmpty();
    }

    @Test
    void aMethodThatChangesItsArgumentIsCachedUnderWhatItWasGiven() {
        Search given = search("changed", 1);
        ONE.cache(cache).get(given, () -> {
            given.setPage(2);
            return "page 1";
        });
        assertThat(TWO.cache(cache).get(search("changed", 1), String.class)).isEqualTo("page 1");
    }

    private static Search search(String name, int page) {
        Search search = new Search();
        search.setName(name);
        search.setPage(page);
        return search;
    }

    @Data
    static class Paging {
        private int page;
    }

    @Data
    @EqualsAndHashCode(callSuper = false)
    static class Search extends Paging {
        private String name;
    }

    @AllArgsConstructor
    static class Deletable {
        private Boolean deleted;
    }

    @ToString
    static class Filter extends Deletable {
        private boolean urgent;

        Filter(Boolean deleted) {
            super(deleted);
        }
    }

    @AllArgsConstructor
    static class Composite {
        private String tenant;
        private String id;

        @Override
        public String toString() {
            return tenant + ":" + id;
        }
    }

    @EqualsAndHashCode
    @AllArgsConstructor
    public static class Hex {
        private int number;

        public static Hex valueOf(String text) {
            return new Hex(Integer.parseInt(text, 16));
        }

        @Override
        public String toString() {
            return Integer.toHexString(number);
        }
    }

    @AllArgsConstructor
    static class Bare {
        private Object content;
    }

    @AllArgsConstructor
    @EqualsAndHashCode(exclude = "trace")
    static class Traced {
        private Set<Integer> ids;
        private String trace;
    }

    @AllArgsConstructor
    @EqualsAndHashCode
    static class ShowsIdentity {
        private int id;

        @Override
        public String toString() {
            return "ShowsIdentity@" + Integer.toHexString(System.identityHashCode(this)) + "[id=" + id + "]";
        }
    }

    @AllArgsConstructor
    @SuppressWarnings("serial")
    static class PagedMap extends HashMap<String, Object> {
        private int page;
    }

    record Span(int length) {}

    interface Other {
        record Span(int length) {}
    }
}
