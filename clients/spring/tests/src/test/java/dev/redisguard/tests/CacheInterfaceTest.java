package dev.redisguard.tests;

import static dev.redisguard.tests.Shared.ONE;
import static dev.redisguard.tests.Shared.REDIS;
import static dev.redisguard.tests.Shared.TWO;
import static dev.redisguard.tests.Support.newId;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalStateException;

import dev.redisguard.tests.Model.Card;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.cache.Cache;
import org.springframework.cache.support.NullValue;

/** Spring's Cache interface, written in one application and read in another that has never seen the cache. */
@Tag("once")
class CacheInterfaceTest {

    private final String name = "direct" + newId();
    private final Cache here = ONE.cache(name);
    private final Cache elsewhere = TWO.cache(name);

    @Test
    void aReadThatNamesNoTypeFindsAnyValue() {
        List<Object> values = List.of(1L, "text", List.of(new Card("4242")), Map.of(1, 2));
        values.forEach(value -> here.put(values.indexOf(value), value));
        for (int i = 0; i < values.size(); i++) {
            assertThat(elsewhere.get(i).get()).isEqualTo(values.get(i));
            assertThat(elsewhere.get(i, Object.class)).isEqualTo(values.get(i));
            assertThat(elsewhere.get(i, (Class<?>) null)).isEqualTo(values.get(i));
            assertThat(elsewhere.get(i, () -> (Object) "loaded")).isEqualTo(values.get(i));
            assertThat(elsewhere.putIfAbsent(i, new Date()).get()).isEqualTo(values.get(i));
            assertThat(((Cache.ValueWrapper) elsewhere.retrieve(i).join()).get())
                    .isEqualTo(values.get(i));
        }
    }

    @Test
    void aReadOfAnotherTypeThrowsAndLeavesTheEntry() {
        here.put(1, 7L);
        assertThatIllegalStateException().isThrownBy(() -> elsewhere.get(1, String.class));
        assertThat(elsewhere.get(1, Number.class)).isEqualTo(7L);
    }

    @Test
    void aCachedNullIsNotAMiss() {
        here.put(1, null);
        here.put(2, NullValue.INSTANCE);
        assertThat(Stream.of(elsewhere.get(1).get(), elsewhere.get(2).get())).containsOnlyNulls();
        assertThat(elsewhere.get(3)).isNull();
    }

    @Test
    void aPlainReadTakesNoLeaseAndOneWithALoaderStores() {
        assertThat(here.get(1)).isNull();
        assertThat(REDIS.explain("guard:" + name + "::1", "state")).isEqualTo("missing");
        assertThat(here.get(1, () -> 7L)).isEqualTo(7L);
        assertThat(elsewhere.get(1, () -> 8L)).isEqualTo(7L);
    }

    @Test
    void namesThatEndInColonsDoNotRunIntoOtherCaches() {
        here.put(":1", "plain");
        ONE.cache(name + ":").put("1", "colon");
        ONE.cache(name + "::").put("1", "colons");
        assertThat(elsewhere.get(":1", String.class)).isEqualTo("plain");
        here.clear();
        assertThat(TWO.cache(name + ":").get("1", String.class)).isEqualTo("colon");
        assertThat(TWO.cache(name + "::").get("1", String.class)).isEqualTo("colons");
    }
}
