package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.newId;
import static dev.redisguard.tests.Support.newIds;
import static dev.redisguard.tests.Support.results;
import static dev.redisguard.tests.Support.spawn;
import static dev.redisguard.tests.Support.until;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import dev.redisguard.tests.Model.Result;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.sql.SQLException;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.dao.EmptyResultDataAccessException;
import org.springframework.dao.QueryTimeoutException;

/** Loads that leave nothing to store. Their callers must not take turns. */
@ExtendWith(OutputCaptureExtension.class)
@Tag("once")
class UncachedTest {

    private static final int CALLERS = 50;

    private final long id = newId();

    @Test
    void theWaitersOfAValueThatCannotBeStoredAllLoadAtOnce() {
        SlowLoad<Object> first = new SlowLoad<>(Thread::currentThread);
        var holder = first.startIn(body -> ONE.bean(Shapes.class).anything(id, body));
        SlowLoad<Object> own = new SlowLoad<>(Thread::currentThread);
        var waiters = spawn(CALLERS, i -> Shared.either(i).bean(Shapes.class).anything(id, own));
        awaitWaiters("shapes");
        first.finish();
        own.awaitRuns(CALLERS);
        own.finish();
        assertThat(results(waiters)).doesNotHaveDuplicates().doesNotContain(holder.join());
    }

    @Test
    void laterCallersOfThatKeyDoNotWaitAndItIsCachedOnceItCanBe() {
        Shapes shapes = ONE.bean(Shapes.class);
        shapes.anything(id, Thread::currentThread);
        SlowLoad<Object> load = new SlowLoad<>(() -> "storable");
        var callers = spawn(CALLERS, i -> shapes.anything(id, load));
        load.awaitRuns(CALLERS);
        load.finish();
        results(callers);
        until(() -> shapes.anything(id, () -> "storable") != null
                && TWO.cache("shapes").get(id) != null);
    }

    @Test
    void itIsLoggedOnceWithItsClassAndCountedEachTime(CapturedOutput log) {
        String cache = "unstorable" + id;
        newIds(3).forEach(each -> ONE.cache(cache).get(each, () -> new Result<>(0, Thread.currentThread())));
        assertThat(log.getOut().lines().filter(line -> line.contains(cache)))
                .singleElement()
                .asString()
                .contains("WARN", Result.class.getName(), "java.lang.Thread");
        assertThat(ONE.count("guard.writes", cache, "unstorable")).isEqualTo(3);
    }

    @Test
    void aPutOfItEvictsTheKeyAndDoesNotThrow() {
        Shapes shapes = ONE.bean(Shapes.class);
        shapes.anything(id, () -> "old");
        assertThat(shapes.put(id, Thread.currentThread())).isSameAs(Thread.currentThread());
        assertThat(REDIS.explain("guard:shapes::" + id, "state")).isEqualTo("missing");
    }

    @ParameterizedTest
    @ValueSource(booleans = {true, false})
    void afterTwoAnswersThatAreNotStoredTheRestLoadAtOnce(boolean thrown) {
        Supplier<String> answer = () -> {
            if (thrown) {
                throw new Model.NotFound(404);
            }
            return "skip";
        };
        SlowLoad<String> first = new SlowLoad<>(answer);
        first.startIn(body -> ONE.catalog.findUnless(id, body));
        SlowLoad<String> rest = new SlowLoad<>(answer);
        AtomicBoolean second = new AtomicBoolean(true);
        var waiters = spawn(
                CALLERS,
                i -> Shared.either(i)
                        .catalog
                        .findUnless(id, () -> second.getAndSet(false) ? answer.get() : rest.get()));
        awaitWaiters("items");
        first.finish();
        rest.awaitRuns(CALLERS - 1);
        rest.finish();
        assertThat(waiters.stream()
                        .map(waiter -> waiter.exceptionally(
                                        failure -> failure.getCause().getMessage())
                                .join()))
                .containsOnly(thrown ? "no such row" : "skip");
    }

    @Test
    void afterOneCallersOwnExceptionTheRestStillShareALoad() {
        SlowLoad<String> forbidden = new SlowLoad<>(() -> {
            throw new SecurityException();
        });
        forbidden.startIn(body -> ONE.catalog.find(id, body));
        AtomicInteger loads = new AtomicInteger();
        var waiters = spawn(CALLERS, i -> Shared.either(i).catalog.find(id, () -> "load " + loads.incrementAndGet()));
        awaitWaiters("items");
        forbidden.finish();
        assertThat(results(waiters)).containsOnly("load 1");
    }

    static Stream<Arguments> exceptions() {
        return Stream.of(
                arguments(new Model.NotFound(404), false),
                arguments(new IllegalStateException("a rule of the application"), false),
                arguments(new EmptyResultDataAccessException(1), false),
                arguments(new QueryTimeoutException("slow"), true),
                arguments(new IllegalStateException(new SQLException()), true),
                arguments(new UncheckedIOException(new IOException()), true),
                arguments(new RuntimeException(new TimeoutException()), true));
    }

    @ParameterizedTest
    @MethodSource("exceptions")
    void onlyDataAccessInputOutputAndTimeoutsAreFailuresOfTheOrigin(RuntimeException thrown, boolean failure) {
        assertThatThrownBy(() -> ONE.catalog.findImpatiently(id, () -> {
                    throw thrown;
                }))
                .isSameAs(thrown);
        assertThat(!REDIS.explain("guard:impatient::" + id, "backoff_ms").equals("0"))
                .isEqualTo(failure);
    }

    private void awaitWaiters(String cache) {
        ONE.awaitWaiters(cache, CALLERS / 2);
        TWO.awaitWaiters(cache, CALLERS / 2);
        REDIS.awaitWaiters("guard:" + cache + "::" + id, CALLERS);
    }
}
