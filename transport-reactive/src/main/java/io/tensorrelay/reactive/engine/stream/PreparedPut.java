package io.tensorrelay.reactive.engine.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.send.Puts;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.core.publisher.Sinks;

/// A put that waits for its peer to fetch it.
final class PreparedPut implements PutOperation, Put.Listener {
  private final Hop hop;
  private final MonoSink<PutOperation> created;
  private final Sinks.One<Completion> outcome = Sinks.one();
  private volatile @Nullable Put put;
  private volatile @Nullable Offer offer;

  private PreparedPut(Hop hop, MonoSink<PutOperation> created) {
    this.hop = hop;
    this.created = created;
  }

  static Mono<PutOperation> prepare(
      Puts puts, Hop hop, Put.Target target, Tensor tensor, TransferOptions options) {
    Mono<PutOperation> operation =
        Mono.create(sink -> {
          if (!options.key().isEmpty()) {
            throw new IllegalArgumentException(
                "an offer is fetched at most once, so prepare takes no key");
          }
          puts.start(
              target,
              List.of(tensor),
              Map.of(),
              Put.Kind.PREPARED,
              options,
              new PreparedPut(hop, sink));
        });
    return hop.apply(operation).doOnDiscard(PutOperation.class, PutOperation::close);
  }

  @Override
  public void onCreated(Put made) {
    put = made;
    created.onCancel(made);
  }

  @Override
  public Offer offer() {
    return requireNonNull(offer);
  }

  @Override
  public Mono<Completion> completion() {
    return hop.apply(outcome.asMono());
  }

  @Override
  public void close() {
    requireNonNull(put).dispose();
  }

  @Override
  public void onOffered(Offer made) {
    offer = made;
    created.success(this);
  }

  @Override
  public void onOutcome(
      Put ended, @Nullable Completion completion, @Nullable RuntimeException error) {
    if (completion != null) {
      outcome.tryEmitValue(completion);
    } else if (offer != null) {
      outcome.tryEmitError(
          error != null
              ? error
              : new RelayClosedException("the prepared put was closed", Arrival.MAYBE));
    } else if (error != null) {
      created.error(error);
    }
  }
}
