package io.tensorrelay.benchmarks.soak;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;

/// Replaces some methods of an interface.
final class Proxies {
  private Proxies() {}

  /// Answers a call, which `real` passes on with the arguments as they are by then.
  interface Interceptor {
    @Nullable Object call(String method, Object[] arguments, Callable<@Nullable Object> real)
        throws Exception;
  }

  static <T> T of(Class<T> type, T target, Interceptor interceptor) {
    InvocationHandler handler =
        (_, method, given) -> {
          Object[] arguments = given == null ? new Object[0] : given;
          try {
            return interceptor.call(
                method.getName(), arguments, () -> method.invoke(target, arguments));
          } catch (InvocationTargetException e) {
            throw e.getTargetException();
          }
        };
    return type.cast(Proxy.newProxyInstance(type.getClassLoader(), new Class<?>[] {type}, handler));
  }
}
