package dev.redisguard.spring;

import dev.redisguard.spring.LateWrites.Outcome;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.stream.Stream;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.core.convert.support.DefaultConversionService;

/** One {@link CachePurge}. Spring finds its caches, and otherwise passes over an operation of a class of our own. */
final class Purge extends CacheEvictOperation {

    /** Its place among its method's. */
    final int index;

    private final List<Expression> tags;
    private final Expression prefix;
    private final Expression condition;
    private final boolean soft;

    Purge(CachePurge purge, Method method, int index, Declarations.Parser parser) {
        super(describe(purge, method, index));
        this.index = index;
        tags = Arrays.stream(purge.tags())
                .map(text -> parser.apply(text, Tags::flatten))
                .toList();
        prefix = parser.apply(purge.prefix().isEmpty() ? "''" : purge.prefix(), Region::start);
        condition = parser.apply(purge.condition().isEmpty() ? "true" : purge.condition(), Purge::truth);
        soft = purge.soft();
    }

    boolean hasTags() {
        return !tags.isEmpty();
    }

    boolean usesResult() {
        return Stream.concat(tags.stream(), Stream.of(prefix, condition)).anyMatch(each -> each.usesResult);
    }

    /** Purges what can be worked out, whichever expressions fail. */
    void send(Call call, Writer ofTags, List<Region> regions, Outcome outcome) {
        if (isRuledOut(call, outcome)) {
            return;
        }
        for (Expression each : tags) {
            outcome.attempt(() -> ofTags.purgeTags(values(each, call, outcome), soft));
        }
        if (!regions.isEmpty()) {
            outcome.attempt(() -> new LinkedHashSet<>(values(prefix, call, outcome))
                    .forEach(start ->
                            regions.forEach(region -> region.writer(call).invalidate(region.purging(start, soft)))));
        }
    }

    /** A condition that cannot be evaluated rules nothing out. */
    private boolean isRuledOut(Call call, Outcome outcome) {
        List<Object> verdicts = new ArrayList<>();
        if (outcome.succeeded() || !condition.usesResult) {
            outcome.attempt(() -> verdicts.addAll(values(condition, call, outcome)));
        }
        return !verdicts.isEmpty() && !verdicts.contains(true);
    }

    private static List<Object> values(Expression expression, Call call, Outcome outcome) {
        return expression.usesResult && !outcome.hasResult()
                ? List.of()
                : call.evaluation().values(expression, outcome.result(), true);
    }

    private static Object truth(Object value) {
        return Boolean.TRUE.equals(DefaultConversionService.getSharedInstance().convert(value, Boolean.class));
    }

    private static Builder describe(CachePurge purge, Method method, int index) {
        if (purge.cacheNames().length == 0
                && (purge.tags().length == 0 || !purge.prefix().isEmpty())) {
            throw new GuardException(
                    "@CachePurge on " + method + " needs tags or cacheNames, and cacheNames with a prefix.");
        }
        Builder operation = new Builder();
        operation.setName("@CachePurge " + (index + 1) + " on " + method);
        operation.setCacheNames(purge.cacheNames());
        return operation;
    }
}
