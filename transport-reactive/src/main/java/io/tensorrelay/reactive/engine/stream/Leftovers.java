package io.tensorrelay.reactive.engine.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Discards;
import java.lang.reflect.Field;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;

/// `Flux.just`, alone or under `concat`, discards nothing when it is cancelled. This turns such a
/// source into one that does.
///
/// Any other is left alone: getting elements out of it could run the application's code.
public final class Leftovers {
  private static final String REACTOR = "reactor.core.publisher.";

  private Leftovers() {}

  public static <T> Flux<T> discarding(Publisher<T> source) {
    Flux<T> elements = Flux.from(source);
    return holdsOnlyValues(source)
        ? Flux.defer(() -> Flux.fromIterable(elements.collectList().toFuture().resultNow()))
        : elements;
  }

  /// Closes the elements of such a source, which will have no subscriber.
  public static void discard(Publisher<?> source) {
    if (holdsOnlyValues(source)) {
      var _ = Flux.from(source).subscribe(Discards::closeElement);
    }
  }

  private static boolean holdsOnlyValues(@Nullable Object source) {
    return switch (source == null ? "" : source.getClass().getName()) {
      case REACTOR + "FluxArray", REACTOR + "FluxJust", REACTOR + "MonoJust" -> true;
      case REACTOR + "FluxConcatArray" ->
          field(source, "array") instanceof Object[] parts
              && Stream.of(parts).allMatch(Leftovers::holdsOnlyValues);
      case REACTOR + "FluxConcatIterable" ->
          field(source, "iterable") instanceof List<?> parts
              && parts.stream().allMatch(Leftovers::holdsOnlyValues);
      default -> false;
    };
  }

  /// Reactor shows a `concat`'s sources in no other way. Where it hides them, the collector is
  /// left.
  private static @Nullable Object field(@Nullable Object source, String name) {
    try {
      Field field = requireNonNull(source).getClass().getDeclaredField(name);
      return field.trySetAccessible() ? field.get(source) : null;
    } catch (ReflectiveOperationException e) {
      return null;
    }
  }
}
