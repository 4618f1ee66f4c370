package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.springframework.expression.EvaluationContext;
import org.springframework.expression.spel.support.StandardEvaluationContext;
import org.springframework.util.ObjectUtils;

/**
 * One invocation's expressions. What needs no result is evaluated before the method, which may change its arguments
 * or end on a thread that does not know the caller.
 */
final class Evaluation {

    /** What an expression finds under {@code #root}. */
    public record Root(Method method, String methodName, Object target, Class<?> targetClass, Object[] args) {}

    /** The whole is null if it needs the result. Each gives its value, or throws what it threw. */
    private record Early(Map<String, Supplier<Object>> parts, Supplier<Object> whole) {}

    private final Declarations declarations;
    private final Root root;
    private final StandardEvaluationContext shared;
    private final Map<Expression, Early> early = new HashMap<>();

    Evaluation(Declarations declarations, Root root, StandardEvaluationContext shared) {
        this.declarations = declarations;
        this.root = root;
        this.shared = shared;
    }

    /** Only the first call counts. */
    void begin() {
        declarations.all().forEach(this::early);
    }

    Purge purge(int index) {
        return declarations.purges().get(index);
    }

    boolean hasTags() {
        return !declarations.tags().isEmpty();
    }

    Tags tags(boolean writes) {
        return (id, value) -> declarations.tags().stream()
                .map(tags -> values(tags, value, writes))
                .toList();
    }

    /**
     * The value for the arguments as they were given. A method that writes may assign an id or move a row, so for it
     * there is also the value for the arguments as they are now. It is enough that one of the two can be had.
     */
    List<Object> values(Expression expression, Object returned, boolean writes) {
        Object result = ObjectUtils.unwrapOptional(returned);
        Early before = early(expression);
        List<Supplier<Object>> readings = new ArrayList<>(2);
        readings.add(expression.usesResult ? () -> read(expression, before.parts, result) : before.whole);
        if (writes && expression.usesArguments) {
            readings.add(() -> read(expression, parts(expression, before.parts), result));
        }
        List<Object> values = new ArrayList<>(2);
        RuntimeException failure = null;
        for (Supplier<Object> reading : readings) {
            try {
                values.add(reading.get());
            } catch (RuntimeException thrown) {
                failure = thrown;
            }
        }
        if (values.isEmpty()) {
            throw expression.failure(failure, result == null);
        }
        return values;
    }

    private synchronized Early early(Expression expression) {
        return early.computeIfAbsent(expression, same -> {
            Map<String, Supplier<Object>> parts = parts(expression, Map.of());
            return new Early(parts, expression.usesResult ? null : now(() -> read(expression, parts, null)));
        });
    }

    private Map<String, Supplier<Object>> parts(Expression expression, Map<String, Supplier<Object>> known) {
        Map<String, Supplier<Object>> values = new HashMap<>(known);
        expression.parts.forEach((name, part) -> {
            if (part.usesArguments() || !known.containsKey(name)) {
                values.put(name, now(() -> part.expression().getValue(context(expression, Map.of(), null))));
            }
        });
        return values;
    }

    private Object read(Expression expression, Map<String, Supplier<Object>> parts, Object result) {
        return expression.read(context(expression, parts, result));
    }

    private EvaluationContext context(Expression expression, Map<String, Supplier<Object>> parts, Object result) {
        StandardEvaluationContext context = new StandardEvaluationContext(root) {
            @Override
            public Object lookupVariable(String name) {
                if (name.equals("result")) {
                    return result;
                }
                return parts.containsKey(name) ? parts.get(name).get() : root.args[expression.parameters.get(name)];
            }
        };
        shared.applyDelegatesTo(context);
        return context;
    }

    /** A failure counts only if the value is needed: a condition may guard against it. */
    private static Supplier<Object> now(Supplier<Object> step) {
        try {
            Object value = step.get();
            return () -> value;
        } catch (RuntimeException failure) {
            return () -> {
                throw failure;
            };
        }
    }
}
