package dev.redisguard.spring;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.springframework.expression.EvaluationContext;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.SpelEvaluationException;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.SpelParserConfiguration;
import org.springframework.expression.spel.ast.CompoundExpression;
import org.springframework.expression.spel.ast.Indexer;
import org.springframework.expression.spel.ast.MethodReference;
import org.springframework.expression.spel.ast.Projection;
import org.springframework.expression.spel.ast.PropertyOrFieldReference;
import org.springframework.expression.spel.ast.Selection;
import org.springframework.expression.spel.ast.SpelNodeImpl;
import org.springframework.expression.spel.ast.VariableReference;
import org.springframework.expression.spel.standard.SpelExpression;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.util.ReflectionUtils;

/**
 * One expression of a {@link CacheTags} or a {@link CachePurge}. Its parts that need no result, such as the tenant in
 * {@code @tenants.current() + ':' + #result.id}, become variables, so that they can be evaluated before the method.
 */
final class Expression {

    /** SpEL has no other way to replace a node. */
    private static final Field CHILDREN = ReflectionUtils.findField(SpelNodeImpl.class, "children");

    static {
        ReflectionUtils.makeAccessible(CHILDREN);
    }

    record Part(SpelExpression expression, boolean usesArguments) {}

    /** The index of each argument, by its names. */
    final Map<String, Integer> parameters;

    final Map<String, Part> parts = new HashMap<>();
    final boolean usesResult;
    final boolean usesArguments;

    private final String description;
    private final SpelExpression whole;
    private final UnaryOperator<Object> reader;

    /** {@code reader} checks a value, and copies what the method might change. */
    Expression(String text, Method method, Map<String, Integer> parameters, UnaryOperator<Object> reader) {
        this.parameters = parameters;
        this.reader = reader;
        description =
                "The expression " + text + " on " + method.getDeclaringClass().getName() + "." + method.getName();
        try {
            whole = new SpelExpressionParser().parseRaw(text);
        } catch (ParseException | IllegalArgumentException failure) {
            throw new GuardException(description + " is wrong: " + failure.getMessage(), failure);
        }
        variables(whole.getAST()).forEach(this::check);
        usesResult = usesResult(whole.getAST());
        usesArguments = usesArguments(whole.getAST());
        takeParts(whole.getAST(), false);
    }

    Object read(EvaluationContext context) {
        return reader.apply(whole.getValue(context));
    }

    Failure failure(RuntimeException cause, boolean resultIsNull) {
        String reason = cause instanceof SpelEvaluationException known
                ? known.getMessageCode().name().toLowerCase(Locale.ROOT).replace('_', ' ')
                : Tags.explain(cause);
        String hint = usesResult && resultIsNull ? " The result was null, which #result?. allows for." : "";
        return new Failure(description + " failed: " + reason + "." + hint, cause);
    }

    /** A variable that does not exist would be null, and make a tag that nothing purges. */
    private void check(String variable) {
        if (!parameters.containsKey(variable) && !variable.matches("result|root|this")) {
            throw new GuardException(description + " is wrong: the method has no parameter #" + variable
                    + ". Names need the compiler's -parameters flag.");
        }
    }

    private void takeParts(SpelNode node, boolean perItem) {
        for (int i = 0; i < node.getChildCount(); i++) {
            SpelNodeImpl child = (SpelNodeImpl) node.getChild(i);
            if (child instanceof CompoundExpression && !usesResult(child) && !(perItem && usesItem(child, true))) {
                String name = "part " + parts.size();
                var part = new SpelExpression(child.toStringAST(), child, new SpelParserConfiguration());
                parts.put(name, new Part(part, usesArguments(child)));
                ((SpelNode[]) ReflectionUtils.getField(CHILDREN, node))[i] =
                        new VariableReference(name, child.getStartPosition(), child.getEndPosition());
            } else {
                takeParts(child, perItem || child instanceof Projection || child instanceof Selection);
            }
        }
    }

    /** Inside a projection or a selection, what does not follow a dot applies to the current item. */
    private static boolean usesItem(SpelNode node, boolean leads) {
        boolean needsReceiver = node instanceof PropertyOrFieldReference
                || node instanceof MethodReference
                || node instanceof Indexer
                || node instanceof Projection
                || node instanceof Selection;
        return leads && needsReceiver
                || node.toStringAST().equals("#this")
                || IntStream.range(0, node.getChildCount())
                        .anyMatch(i -> usesItem(node.getChild(i), i == 0 || !(node instanceof CompoundExpression)));
    }

    private static boolean usesResult(SpelNode node) {
        return variables(node).anyMatch("result"::equals);
    }

    private boolean usesArguments(SpelNode node) {
        return variables(node).anyMatch(parameters::containsKey)
                || nodes(node).anyMatch(each -> each.toStringAST().equals("args"));
    }

    private static Stream<String> variables(SpelNode node) {
        return nodes(node)
                .filter(VariableReference.class::isInstance)
                .map(variable -> variable.toStringAST().substring(1));
    }

    private static Stream<SpelNode> nodes(SpelNode node) {
        return Stream.concat(
                Stream.of(node),
                IntStream.range(0, node.getChildCount())
                        .mapToObj(node::getChild)
                        .flatMap(Expression::nodes));
    }

    /** Its message quotes none of the application's data, so it may be logged. */
    static final class Failure extends GuardException {

        private static final long serialVersionUID = 1L;

        Failure(String message, Throwable cause) {
            super(message, cause);
        }
    }
}
