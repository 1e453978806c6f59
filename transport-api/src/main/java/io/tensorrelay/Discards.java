package io.tensorrelay;

import io.tensorrelay.internal.ThreadHop;
import io.tensorrelay.tensor.Tensor;
import java.util.Collection;
import java.util.Objects;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Scheduler;
import reactor.util.concurrent.Queues;

/// Closes the tensors and messages that Reactor's operators drop.
public final class Discards {
  private Discards() {}

  /// Closes what the operators above it discard. Use it last, as `.transform(Discards::close)`.
  /// Subscriptions, cancellations and signals pass through on their own threads.
  public static <T> Flux<T> close(Publisher<T> pipeline) {
    return Flux.from(pipeline).doOnDiscard(Object.class, Discards::closeElement);
  }

  /// As [#publishOn(Scheduler, int)], with Reactor's default prefetch.
  public static <T> Function<Flux<T>, Flux<T>> publishOn(Scheduler scheduler) {
    return publishOn(scheduler, Queues.SMALL_BUFFER_SIZE);
  }

  /// A `publishOn` for tensors, used as `.transform(Discards.publishOn(scheduler, 4))`. In a race
  /// with a cancel, Reactor's own can forget its queue, or discard what it has delivered.
  ///
  /// Subscribing asks the source for `prefetch` elements. Signals come in order on one worker of
  /// the scheduler, an error after what is queued, and the subscriber closes what it gets.
  /// Cancelling cancels the source and interrupts no callback. What is queued then goes to the
  /// subscriber's discard hook, and to [#closeElement]. A refused task ends it in the same way,
  /// with an error on the thread that asked for the task.
  public static <T> Function<Flux<T>, Flux<T>> publishOn(Scheduler scheduler, int prefetch) {
    Objects.requireNonNull(scheduler, "scheduler");
    if (prefetch < 1) {
      throw new IllegalArgumentException("prefetch must be at least 1, and is " + prefetch);
    }
    return source -> ThreadHop.prefetching(source, scheduler, prefetch);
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
