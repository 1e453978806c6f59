package io.tensorrelay;

import io.tensorrelay.internal.Tensors;
import io.tensorrelay.internal.ThreadHop;
import io.tensorrelay.tensor.Tensor;
import java.util.Arrays;
import java.util.Collection;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.Fuseable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Signal;
import reactor.core.publisher.Timed;
import reactor.core.scheduler.Scheduler;
import reactor.util.concurrent.Queues;
import reactor.util.function.Tuple2;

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

  /// Closes a tensor or a message, and those inside what operators wrap them in: collections,
  /// arrays, maps, tuples, signals, windows and groups. Ignores anything else.
  public static void closeElement(Object element) {
    switch (element) {
      case Tensor tensor -> Tensors.discard(tensor);
      case Message message -> message.close();
      // A window or a group is a queue that only a subscriber can empty. It may have one already.
      case Flux<?> window when window instanceof Fuseable.QueueSubscription -> {
        var _ = window.subscribe(Discards::closeElement, _ -> {});
      }
      case Collection<?> batch ->
          batch.stream().filter(Objects::nonNull).forEach(Discards::closeElement);
      case Object[] batch -> closeElement(Arrays.asList(batch));
      case Map<?, ?> map -> closeElement(map.entrySet());
      case Map.Entry<?, ?> entry -> closeElement(Arrays.asList(entry.getKey(), entry.getValue()));
      case Tuple2<?, ?> tuple -> closeElement(tuple.toList());
      case Optional<?> optional -> optional.ifPresent(Discards::closeElement);
      case Signal<?> signal -> closeElement(Optional.ofNullable(signal.get()));
      case Timed<?> timed -> closeElement(timed.get());
      default -> {}
    }
  }
}
