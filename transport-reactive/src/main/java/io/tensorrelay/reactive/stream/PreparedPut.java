package io.tensorrelay.reactive.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.transfer.Outbox;
import io.tensorrelay.reactive.transfer.Parcel;
import io.tensorrelay.reactive.transfer.Put;
import io.tensorrelay.reactive.transfer.Sender;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.core.publisher.Sinks;

/// A put that waits for its peer to fetch it.
public final class PreparedPut implements PutOperation, Put.Listener {
  private final Host host;
  private final MonoSink<PutOperation> created;
  private final Sinks.One<Completion> outcome = Sinks.one();
  private final Put put;
  private volatile @Nullable Offer offer;

  private PreparedPut(
      Host host,
      Supplier<Outbox> target,
      Tensor tensor,
      TransferOptions options,
      MonoSink<PutOperation> created) {
    this.host = host;
    this.created = created;
    this.put =
        new Put(
            host,
            target,
            Parcel.source(host, List.of(tensor), Map.of(), options),
            Put.Kind.PREPARED,
            options,
            this);
  }

  /// On subscription, offers `tensor` to the sender's peer.
  public static Mono<PutOperation> prepare(
      Host host, Sender sender, Tensor tensor, String requestId, TransferOptions options) {
    Mono<PutOperation> operation =
        Mono.create(sink -> {
          Limits.checkName("the request id", requestId);
          if (!options.key().isEmpty()) {
            throw new IllegalArgumentException(
                "an offer is fetched at most once, so prepare takes no key");
          }
          PreparedPut prepared =
              new PreparedPut(host, () -> sender.preparedOutbox(requestId), tensor, options, sink);
          sender.revocations().add(requestId, prepared.put);
          sink.onCancel(prepared.put);
          host.loop().execute(prepared.put);
        });
    return host.signalled(operation).doOnDiscard(PutOperation.class, PutOperation::close);
  }

  @Override
  public Offer offer() {
    return requireNonNull(offer);
  }

  @Override
  public Mono<Completion> completion() {
    return host.signalled(outcome.asMono());
  }

  @Override
  public void close() {
    put.dispose();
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
