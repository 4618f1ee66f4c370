package dev.redisguard.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.BiFunction;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.core.annotation.MergedAnnotations;
import org.springframework.core.annotation.MergedAnnotations.SearchStrategy;

/**
 * One method's {@link CacheTags} and {@link CachePurge}s.
 *
 * @param all the expressions of both
 */
record Declarations(List<Expression> tags, List<Purge> purges, List<Expression> all) {

    /** Parses the expressions of one annotation. */
    interface Parser extends BiFunction<String, UnaryOperator<Object>, Expression> {}

    static Declarations of(Method declared, Class<?> owner) {
        Method specific = AopUtils.getMostSpecificMethod(declared, owner);
        List<Expression> all = new ArrayList<>();
        List<Expression> tags = new ArrayList<>();
        for (MergedAnnotation<CacheTags> found : find(CacheTags.class, specific, declared)) {
            Parser parser = parser((Method) found.getSource(), specific, all);
            Arrays.stream(found.synthesize().value()).forEach(text -> tags.add(parser.apply(text, Tags::flatten)));
        }
        List<Purge> purges = new ArrayList<>();
        for (MergedAnnotation<CachePurge> found : find(CachePurge.class, specific, declared)) {
            Method source = (Method) found.getSource();
            purges.add(new Purge(found.synthesize(), source, purges.size(), parser(source, specific, all)));
        }
        return new Declarations(List.copyOf(tags), List.copyOf(purges), List.copyOf(all));
    }

    /** The class behind a Spring Data repository does not implement the application's interface. */
    private static <A extends Annotation> List<MergedAnnotation<A>> find(Class<A> type, Method... candidates) {
        return Arrays.stream(candidates)
                .distinct()
                .map(method -> MergedAnnotations.from(method, SearchStrategy.TYPE_HIERARCHY).stream(type)
                        .toList())
                .filter(found -> !found.isEmpty())
                .findFirst()
                .orElse(List.of());
    }

    /** Parameters have the names that stand beside the annotation, and also those of the implementation. */
    private static Parser parser(Method source, Method specific, List<Expression> all) {
        Map<String, Integer> parameters = new HashMap<>();
        Stream.of(source, specific).forEach(method -> {
            String[] names = new DefaultParameterNameDiscoverer().getParameterNames(method);
            for (int i = 0; names != null && i < names.length; i++) {
                parameters.putIfAbsent(names[i], i);
            }
        });
        for (int i = 0; i < source.getParameterCount(); i++) {
            parameters.putIfAbsent("a" + i, i);
            parameters.putIfAbsent("p" + i, i);
        }
        return (text, reader) -> {
            Expression expression = new Expression(text, source, parameters, reader);
            all.add(expression);
            return expression;
        };
    }
}
