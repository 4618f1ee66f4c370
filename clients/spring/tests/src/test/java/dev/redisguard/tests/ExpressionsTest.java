package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.redisguard.spring.CachePurge;
import dev.redisguard.spring.CacheTags;
import dev.redisguard.spring.GuardException;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.slf4j.MDC;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.annotation.Id;
import org.springframework.data.keyvalue.repository.KeyValueRepository;
import org.springframework.data.map.repository.config.EnableMapRepositories;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** When expressions are evaluated, what they see, and what is invalidated when something goes wrong. */
@Tag("once")
class ExpressionsTest {

    @AutoClose
    private static final App APP = App.on(REDIS, List.of(Expressions.class, Repositories.class));

    private final Expressions methods = APP.bean(Expressions.class);
    private final long id = newId();
    private final String tenant = "tenant" + id;
    private final List<String> callersTags = List.of(tenant, tenant + ":" + id, "request:" + id);

    @BeforeEach
    void enter() {
        Expressions.TENANT.set(tenant);
        MDC.put("request", "request");
    }

    @AfterEach
    void leave() {
        Expressions.TENANT.remove();
        MDC.clear();
    }

    @ParameterizedTest
    @ValueSource(strings = {"future", "mono", "flux"})
    void anAsynchronousMethodsTagsAreItsCallers(String shape) {
        for (String tag : callersTags) {
            long row = newId();
            CompletableFuture<Long> body = new CompletableFuture<>();
            CompletableFuture<?> result = switch (shape) {
                case "future" -> methods.findLater(row, body.thenApply(Optional::of));
                case "mono" -> elsewhere(methods.findMono(row, Mono.fromFuture(body)));
                default -> elsewhere(methods.findFlux(row, twoItems(body)).collectList());
            };
            until(() -> REDIS.explain("guard:expressions::" + row, "state").equals("placeholder"));
            Support.spawn(() -> body.complete(id));
            result.join();
            until(() -> isCached("expressions", row));
            APP.template().purgeTags(tag);
            assertThat(isCached("expressions", row)).as(tag).isFalse();
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {"future", "mono", "flux"})
    void anAsynchronousMethodPurgesItsCallersTagsAndNoOthers(String shape) {
        List<Long> entries = callersTags.stream().map(this::tagged).toList();
        long other = tagged("null:" + id);
        CompletableFuture<Long> body = new CompletableFuture<>();
        CompletableFuture<?> result = switch (shape) {
            case "future" -> methods.changeLater(body.thenApply(Optional::of));
            case "mono" -> elsewhere(methods.changeMono(Mono.fromFuture(body)));
            default -> elsewhere(methods.changeFlux(twoItems(body)).collectList());
        };
        Support.spawn(() -> body.complete(id));
        result.join();
        assertThat(entries).noneMatch(this::isCached);
        assertThat(isCached(other)).isTrue();
    }

    @Test
    void aFluxThatEvictsIsNotCutShortAndEvictsForEachItem() {
        List<Long> rows = Support.newIds(3);
        rows.forEach(row -> APP.get("items", row, () -> "old"));
        assertThat(methods.changeFlux(Flux.fromIterable(rows)).collectList().block())
                .isEqualTo(rows);
        assertThat(rows).noneMatch(row -> isCached("items", row));
    }

    @Test
    void anOptionalResultIsUnwrapped() {
        long entry = tagged("row:" + id);
        methods.changeOptional(id);
        assertThat(isCached(entry)).isFalse();
    }

    @Test
    void tagsComeFromTheArgumentsAsTheyWereGiven() {
        methods.findDraining(id, new ArrayList<>(List.of(id)));
        assertThat(isCached("expressions", id)).isTrue();
        APP.template().purgeTags("row:" + id);
        assertThat(isCached("expressions", id)).isFalse();
    }

    @Test
    void aPurgeCoversAnArgumentBeforeAndAfterTheMethodChangedIt() {
        long to = newId();
        List<Long> entries = List.of(tagged("row:" + id), tagged("row:" + to));
        methods.move(new AtomicLong(id), to);
        assertThat(entries).noneMatch(this::isCached);
    }

    @Test
    void aPutIsTaggedWithTheIdThatItsMethodAssigned() {
        Support.awaitQuiet(REDIS, "expressions");
        methods.insert(id, new AtomicLong());
        assertThat(isCached("expressions", id)).isTrue();
        APP.template().purgeTags("row:" + id);
        assertThat(isCached("expressions", id)).isFalse();
    }

    @Test
    void aKeyIsItsCallersWhicheverThreadSubscribes() {
        elsewhere(methods.findInRequest(id)).join();
        assertThat(isCached("expressions", "request:" + id)).isTrue();
    }

    @Test
    void anExpressionThatThrowsIsNamedAndHoldsUpNoOther() {
        List<Long> rows = Support.newIds(3);
        List<Long> entries = rows.stream().map(row -> tagged("row:" + row)).toList();
        assertThatThrownBy(() -> methods.changeSloppily(rows.get(0), null, rows.get(1), rows.get(2)))
                .isInstanceOf(GuardException.class)
                .hasMessageContainingAll("#absent.length()", "Expressions.changeSloppily", "null");
        assertThat(entries).noneMatch(this::isCached);
    }

    @Test
    void aFalseConditionPurgesNothing() {
        long entry = tagged("row:" + id);
        methods.changeNothing(id);
        assertThat(isCached(entry)).isTrue();
    }

    @Test
    void aCancelledFutureInvalidatesAtOnceAndAgainWhenItsMethodEnds() {
        CompletableFuture<String> body = new CompletableFuture<>();
        long entry = cacheAll();
        methods.writeLater(id, body).cancel(true);
        until(() -> noneIsCached(entry));
        long reloaded = cacheAll();
        body.complete("new");
        until(() -> !isCached(reloaded) && !isCached("items", id));
    }

    @Test
    void anEvictionBeforeTheMethodIsRepeatedWhenItsFutureEnds() {
        CompletableFuture<String> body = new CompletableFuture<>();
        Future<String> result = methods.writeAfterEvicting(id, body);
        APP.template().put("items", id, "old");
        body.complete("new");
        Support.unchecked(result::get);
        assertThat(isCached("items", id)).isFalse();
    }

    @Test
    void aFutureThatTimesOutAndAMonoThatFailsOrIsCancelledInvalidate() {
        long beforeTimeout = cacheAll();
        assertThatThrownBy(methods.writeLater(id, CompletableFuture.failedFuture(new TimeoutException()))::join)
                .hasCauseInstanceOf(TimeoutException.class);
        assertThat(noneIsCached(beforeTimeout)).isTrue();

        long beforeError = cacheAll();
        assertThatThrownBy(methods.writeMono(id, () -> Mono.error(new IllegalStateException("own")))::block)
                .hasMessage("own");
        assertThat(noneIsCached(beforeError)).isTrue();

        long beforeCancel = cacheAll();
        methods.writeMono(id, Mono::never).subscribe().dispose();
        until(() -> noneIsCached(beforeCancel));
    }

    @ParameterizedTest
    @ValueSource(strings = {"acme", "a,b", "a=b\\", "", "[a]"})
    void aPrefixOfLeadingArgumentsIsSpeltAsKeysAre(String name) {
        long old = methods.order(name, id);
        long others = methods.order(name + ",", id);
        methods.changeTenant(name);
        long renewed = methods.order(name, id);
        assertThat(renewed).isNotEqualTo(old);
        APP.template().purgePrefix("expressions", List.of(name, id));
        assertThat(methods.order(name, id)).isNotEqualTo(renewed);
        assertThat(methods.order(name + ",", id)).isEqualTo(others);
    }

    @Test
    void aNullPrefixIsRefusedWithWhatToPassInstead() {
        assertThatThrownBy(() -> APP.template().purgePrefix("expressions", (String) null))
                .hasMessageContaining("empty for the whole cache");
    }

    @Test
    void aSpringDataRepositorysParametersHaveTheirNames() {
        Rows rows = APP.bean(Rows.class);
        rows.findById(id);
        rows.findByName(tenant);
        assertThat(Stream.of(id, tenant)).allMatch(key -> isCached("rows", key));
        rows.deleteById(id);
        rows.removeByName(tenant);
        assertThat(Stream.of(id, tenant)).noneMatch(key -> isCached("rows", key));
    }

    private Flux<Long> twoItems(CompletableFuture<Long> last) {
        return Flux.just(newId()).concatWith(Mono.fromFuture(last));
    }

    private static CompletableFuture<?> elsewhere(Mono<?> result) {
        return result.subscribeOn(Schedulers.parallel()).toFuture();
    }

    /** The id of a new entry. */
    private long tagged(String tag) {
        long entry = newId();
        APP.template().put("tagged", entry, "old", List.of(tag));
        assertThat(isCached(entry)).isTrue();
        return entry;
    }

    private long cacheAll() {
        Stream.of("items", "others").forEach(cache -> APP.template().put(cache, id, "old"));
        return tagged("row:" + id);
    }

    private boolean noneIsCached(long entry) {
        return !isCached(entry) && !isCached("items", id) && !isCached("others", id);
    }

    private boolean isCached(long entry) {
        return isCached("tagged", entry);
    }

    private boolean isCached(String cache, Object key) {
        return !REDIS.cli("GUARD.PEEK", "guard:" + cache + "::" + key).matches("(?s)(miss|retry).*");
    }

    public record Row(@Id Long id, String name) {}

    public interface Rows extends KeyValueRepository<Row, Long> {

        @Override
        @Cacheable("rows")
        @CacheTags("'row:' + #number")
        Optional<Row> findById(Long number);

        @Cacheable("rows")
        @CacheTags("'name:' + #name")
        List<Row> findByName(String name);

        @Override
        @CachePurge(tags = "'row:' + #number")
        void deleteById(Long number);

        @CachePurge(tags = "'name:' + #name")
        List<Row> removeByName(String name);
    }

    @Configuration(proxyBeanMethods = false)
    @EnableMapRepositories(considerNestedRepositories = true)
    static class Repositories {}
}
