package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Subscribes to all that is sent to one rank, and checks how each named stream ends.
final class Intake {
  private static final Duration RESUBSCRIBE = Duration.ofMillis(10);
  private static final Duration POLL = Duration.ofNanos(100_000);

  private Intake() {}

  /// Gives `inbox` each offer and tensor, until the result is disposed.
  static Disposable start(Relay relay, Consumer<Object> inbox) {
    Disposable.Composite sources = Disposables.composite();
    for (int peer : relay.sources()) {
      sources.add(
          Flux.defer(() -> relay.from(peer).offers())
              .onErrorComplete()
              .repeatWhen(ends -> ends.delayElements(RESUBSCRIBE))
              .subscribe(inbox));
    }
    sources.add(relay.serve(stream -> take(stream, inbox)));
    return sources;
  }

  private static Mono<Long> take(TensorStream stream, Consumer<Object> inbox) {
    StreamName name = StreamName.parse(stream.name());
    if (name.elements() == StreamName.UNWANTED) {
      return Mono.never();
    }
    return arrivalsOn(stream, name.way())
        .map(item -> {
          inbox.accept(item);
          // Not the item, which `serve` would close.
          return true;
        })
        .count()
        .doOnNext(count -> {
          Activity.STREAM_ENDS.count();
          name.faultOfEnd(count).ifPresent(Line.WRONG::say);
        });
  }

  private static Flux<?> arrivalsOn(TensorStream stream, Way way) {
    return switch (way) {
      case LANDED -> stream.receive();
      case BORROWED -> stream.borrow();
      case POLLED -> poll(stream);
      case PREPARED ->
          stream
              .messages()
              .map(note -> Offer.fromJson(requireNonNull(note.attributes().get(Round.OFFER))));
      case DEFAULT, FETCHED -> stream.offers();
    };
  }

  private static Flux<Tensor> poll(TensorStream stream) {
    AtomicBoolean ended = new AtomicBoolean();
    return Mono.defer(() -> stream.nextTensor(POLL))
        .switchIfEmpty(Mono.fromRunnable(() -> ended.set(true)))
        .doOnError(RelayTimeoutException.class, _ -> Activity.POLL_TIMEOUTS.count())
        .onErrorComplete(RelayTimeoutException.class)
        .repeat(() -> !ended.get());
  }
}
