package io.tensorrelay;

import io.tensorrelay.tensor.Tensor;
import java.util.Collection;
import java.util.Objects;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;

/// Closes the tensors and messages that Reactor's operators drop.
public final class Discards {
  private Discards() {}

  /// Closes what the operators above it discard. Use it last, as `.transform(Discards::close)`.
  /// Subscriptions, cancellations and signals pass through on their own threads.
  public static <T> Flux<T> close(Publisher<T> pipeline) {
    return Flux.from(pipeline).doOnDiscard(Object.class, Discards::closeElement);
  }

  /// Closes a tensor, a message, or a collection of them. Ignores anything else.
  public static void closeElement(Object element) {
    switch (element) {
      case Tensor tensor -> tensor.close();
      case Message message -> message.close();
      case Collection<?> batch ->
          batch.stream().filter(Objects::nonNull).forEach(Discards::closeElement);
      default -> {}
    }
  }
}
