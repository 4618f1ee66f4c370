package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.noLoad;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.CachePurge;
import dev.redisguard.spring.CacheTags;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HexFormat;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.cache.annotation.Cacheable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/** How Spring's annotations and the template name tags and purges. */
@Tag("once")
class PurgeTest {

    private final Lists one = ONE.bean(Lists.class);
    private final Lists two = TWO.bean(Lists.class);
    private final long id = newId();
    private final String query = "query " + id;

    @Test
    void aPurgeReachesTheEntriesWhoseResultHadTheTagAndNoOthers() {
        long other = newId();
        one.find(query, () -> List.of(id, other));
        one.find("other " + id, () -> List.of(other));
        two.change(id, () -> {});
        assertThat(one.find(query, List::of)).isEmpty();
        assertThat(one.find("other " + id, noLoad())).containsExactly(other);
    }

    @Test
    void aNullResultKeepsTheTagsOfItsArguments() {
        one.find(query, () -> null);
        assertThat(two.find(query, noLoad())).isNull();
        TWO.template().purgeTags("query:" + query);
        assertThat(one.find(query, () -> List.of(id))).containsExactly(id);
    }

    @Test
    void aReactiveResultIsTaggedAndPurgesWhenItCompletes() {
        one.findFlux(query, Flux.just(id)).blockLast();
        Mono<Long> change = two.changeMono(Mono.just(id));
        assertThat(one.findFlux(query, Flux.empty()).toIterable()).containsExactly(id);
        change.block();
        assertThat(one.findFlux(query, Flux.empty()).toIterable()).isEmpty();
    }

    @Test
    void aPutIsTagged() {
        until(() -> {
            one.save("put " + newId(), List.of(id));
            return !REDIS.cli("KEYS", "guard:search::put *").isEmpty();
        });
        ONE.template().put("search", "put by hand", List.of(id), List.of("row:" + id));
        two.change(id, () -> {});
        assertThat(REDIS.cli("KEYS", "guard:search::put *")).isEmpty();
    }

    @Test
    void aValueThatWouldLackATagIsNotCached() {
        assertThat(one.findByFirst(query, List::of)).isEmpty();
        assertThat(one.find(query, () -> newIds(1000))).hasSize(1000);
        assertThat(ONE.template()
                        .get("search", query, String.class, () -> "value", value -> List.of(value.substring(9))))
                .isEqualTo("value");
        assertThat(REDIS.explain("guard:search::" + query, "state")).isEqualTo("missing");
    }

    @Test
    void aValueWithTooManyTagsForItsLongKeyLetsAllItsWaitersLoadAtOnce() {
        String key = query + "x".repeat(3000);
        List<Long> rows = newIds(900);
        SlowLoad<List<Long>> first = new SlowLoad<>(() -> rows);
        var holder = first.startIn(body -> one.find(key, body));
        SlowLoad<List<Long>> own = new SlowLoad<>(() -> rows);
        var waiters = Support.spawn(5, i -> two.find(key, own));
        TWO.awaitWaiters("search", 5);
        first.finish();
        own.awaitRuns(5);
        own.finish();
        assertThat(Support.results(waiters)).containsOnly(holder.join());
    }

    @Test
    @ExtendWith(OutputCaptureExtension.class)
    void theWarningNamesTheExpressionThatFailedAndWhy(CapturedOutput log) {
        one.findByFirst(query, () -> null);
        assertThat(log.getOut()).contains("#result.get(0) on dev.redisguard.tests.Lists.findByFirst", "was null");
    }

    @Test
    void aLongTagIsShortenedAsInEveryClient() throws NoSuchAlgorithmException {
        String tag = "guard:" + "x".repeat(300);
        ONE.template().get("items", id, String.class, () -> "old", value -> List.of("x".repeat(300)));
        byte[] hash = MessageDigest.getInstance("SHA-256").digest(tag.getBytes(StandardCharsets.UTF_8));
        REDIS.cli(
                "GUARD.PURGE",
                "TAGS",
                "1",
                tag.substring(0, 190) + "#" + HexFormat.of().formatHex(hash));
        assertThat(ONE.get("items", id, () -> "new")).isEqualTo("new");
    }

    @Test
    void aPrefixPurgeLeavesTheOtherIds() {
        List<String> covered = List.of(id + ":plain", id + ":" + "long".repeat(20_000));
        covered.forEach(each -> one.find(each, () -> List.of(id)));
        one.find(id + "0:other", () -> List.of(id));
        two.changeTenant(id);
        assertThat(covered).allMatch(each -> one.find(each, List::of).isEmpty());
        assertThat(one.find(id + "0:other", noLoad())).containsExactly(id);
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void aSoftPurgeServesTheOldValueDuringOneRefresh(boolean byTag) {
        ONE.template().get("stale", id, String.class, () -> "old", value -> List.of(query));
        if (byTag) {
            TWO.template().softPurgeTags(query);
        } else {
            TWO.template().softPurgePrefix("stale", Long.toString(id));
        }
        assertThat(ONE.get("stale", id, () -> "new")).isEqualTo("old");
        until(() -> TWO.get("stale", id, () -> "new").equals("new"));
    }

    @Test
    void anEvictionThatIsRefusedSkipsNoOtherWriteOfItsMethod() {
        REDIS.cli("LPUSH", Catalog.key(id), "not an entry");
        ONE.get("others", id, () -> "old");
        one.find(query, () -> List.of(id));
        assertThatThrownBy(() -> one.changeWithItem(id)).hasMessageContaining("WRONGTYPE");
        assertThat(ONE.get("others", id, () -> "new")).isEqualTo("new");
        assertThat(one.find(query, List::of)).isEmpty();
    }

    @Test
    void aSlipInAnExpressionOrACacheThatIsNotOnGuardStopsStartUp() {
        assertThatThrownBy(() -> App.on(REDIS, List.of(Slip.class))).hasStackTraceContaining("no parameter #idd");
        assertThatThrownBy(() -> App.on(REDIS, List.of(Lists.class), "guard.caches.search.enabled=false"))
                .hasStackTraceContaining("Cache 'search' is not on Guard");
        assertThatThrownBy(() -> App.on(REDIS, List.of(Misspelt.class))).hasStackTraceContaining("the cache 'itmes'");
    }

    static class Misspelt {

        @CachePurge(cacheNames = "itmes")
        void change() {}
    }

    static class Slip {

        @Cacheable("items")
        @CacheTags("'row:' + #idd")
        String find(long id) {
            return "";
        }
    }
}
