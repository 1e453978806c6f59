package io.tensorrelay.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/// Serves a bean's method as a route. What the method returns says how it is run:
///
/// | Returns | Runs |
/// | --- | --- |
/// | a `Publisher` of `Message` | on the server's thread, which it must not block |
/// | `Message` | on a virtual thread |
/// | `void`, and takes a `Consumer<Message>` for its replies | on a virtual thread |
/// | `List<Message>`, and takes only a `List<Message>` | in batches, on a virtual thread |
///
/// The first three may take the `ServerCall`, and the one `Message` or a `Flux<Message>`. A route's
/// limits are the properties under `tensorrelay.server.routes.NAME`.
@Documented
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface TensorRoute {
  /// The route's name, by default that of the method.
  String value() default "";
}
