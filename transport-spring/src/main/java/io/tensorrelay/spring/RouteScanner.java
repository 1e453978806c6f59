package io.tensorrelay.spring;

import java.lang.reflect.Method;
import java.util.Map;
import java.util.TreeMap;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.framework.autoproxy.AutoProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.core.annotation.AnnotationUtils;

/// Finds the methods with [TensorRoute]. Of lazy beans it creates only those that have one.
final class RouteScanner {
  private RouteScanner() {}

  /// The methods, by the names of their routes.
  static Map<String, RouteMethod> scan(ConfigurableListableBeanFactory beans) {
    Map<String, RouteMethod> routes = new TreeMap<>();
    for (String bean : beans.getBeanNamesForType(Object.class)) {
      Class<?> type = AutoProxyUtils.determineTargetClass(beans, bean);
      if (type == null
          || ScopedProxyUtils.isScopedTarget(bean)
          || !AnnotationUtils.isCandidateClass(type, TensorRoute.class)) {
        continue;
      }
      annotated(type)
          .forEach((method, annotation) -> {
            String name = annotation.value().isEmpty() ? method.getName() : annotation.value();
            RouteMethod route = new RouteMethod(beans.getBean(bean), type, method);
            RouteMethod other = routes.put(name, route);
            if (other != null) {
              throw new SetupException(
                  route.toString(), "the route '" + name + "' is also that of " + other);
            }
          });
    }
    return routes;
  }

  private static Map<Method, TensorRoute> annotated(Class<?> type) {
    MethodIntrospector.MetadataLookup<TensorRoute> lookup =
        method -> AnnotatedElementUtils.findMergedAnnotation(method, TensorRoute.class);
    try {
      return MethodIntrospector.selectMethods(type, lookup);
    } catch (IllegalStateException | LinkageError e) {
      // A library's bean may name an optional class that is absent, which must not stop the start.
      LogFactory.getLog(RouteScanner.class).debug("Cannot look for routes in " + type, e);
      return Map.of();
    }
  }
}
