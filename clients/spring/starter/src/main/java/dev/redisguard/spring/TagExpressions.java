package dev.redisguard.spring;

import java.lang.reflect.Method;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.context.expression.BeanFactoryResolver;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.ParameterNameDiscoverer;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.SpelNode;
import org.springframework.expression.spel.ast.VariableReference;
import org.springframework.expression.spel.standard.SpelExpression;
import org.springframework.expression.spel.standard.SpelExpressionParser;

/** One method's {@link CacheTags}. The expression is null if it has none. */
record TagExpressions(Method method, SpelExpression expression) {

    private static final ParameterNameDiscoverer NAMES = new DefaultParameterNameDiscoverer();

    /** What an expression finds under {@code #root}. */
    public record Root(Method method, String methodName, Object target, Object[] args) {}

    static TagExpressions of(Method declared, Class<?> owner) {
        Method method = AopUtils.getMostSpecificMethod(declared, owner);
        CacheTags tags = AnnotatedElementUtils.findMergedAnnotation(method, CacheTags.class);
        return new TagExpressions(method, tags == null ? null : parse(asList(tags.value()), method));
    }

    static String asList(String[] expressions) {
        return "{" + String.join(", ", expressions) + "}";
    }

    /** A variable that does not exist would be null, and make a tag that nothing purges. */
    static SpelExpression parse(String text, Method method) {
        try {
            SpelExpression expression = new SpelExpressionParser().parseRaw(text);
            Set<String> variables = new HashSet<>(List.of("result", "root", "this"));
            variables.addAll(List.of(Objects.requireNonNullElse(NAMES.getParameterNames(method), new String[0])));
            for (int i = 0; i < method.getParameterCount(); i++) {
                variables.addAll(List.of("a" + i, "p" + i));
            }
            check(expression.getAST(), variables);
            return expression;
        } catch (ParseException failure) {
            throw new GuardException(
                    "The expression " + text + " on " + method + " is wrong: " + failure.getMessage(), failure);
        }
    }

    Tags bind(Object target, Object[] arguments, BeanFactory beans) {
        if (expression == null) {
            return Tags.NONE;
        }
        return (id, value) -> {
            var context = new MethodBasedEvaluationContext(
                    new Root(method, method.getName(), target, arguments), method, arguments, NAMES);
            context.setBeanResolver(new BeanFactoryResolver(beans));
            context.setVariable("result", value);
            return expression.getValue(context);
        };
    }

    private static void check(SpelNode node, Set<String> variables) {
        if (node instanceof VariableReference
                && !variables.contains(node.toStringAST().substring(1))) {
            throw new ParseException(node.getStartPosition(), "the method has no parameter " + node.toStringAST());
        }
        for (int i = 0; i < node.getChildCount(); i++) {
            check(node.getChild(i), variables);
        }
    }
}
