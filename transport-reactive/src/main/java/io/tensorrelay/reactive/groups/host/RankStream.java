package io.tensorrelay.reactive.groups.host;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.Deque;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// An ordered way for bytes to and from one rank: the n-th send fills the peer's n-th receive.
/// Thread-safe.
final class RankStream {

  private final Relay relay;
  private final TensorStream stream;
  private final UseCount uses;
  private final Deque<Offer> offers = new ArrayDeque<>();
  private final Deque<MonoSink<Offer>> takers = new ArrayDeque<>();
  private @Nullable Throwable failure;

  private RankStream(Relay relay, TensorStream stream, UseCount uses) {
    this.relay = relay;
    this.stream = stream;
    this.uses = uses;
  }

  static RankStream open(Relay relay, int peer, String name, UseCount uses) {
    RankStream rankStream = new RankStream(relay, relay.stream(peer, name), uses);
    var _ =
        rankStream
            .stream
            .offers()
            .subscribe(
                rankStream::onOffer,
                rankStream::onEnd,
                () ->
                    rankStream.onEnd(
                        new RelayClosedException("rank " + peer + " has closed", Arrival.NO)));
    return rankStream;
  }

  Mono<Void> send(Span source) {
    return source.bytes() == 0
        ? Mono.empty()
        : Mono.using(() -> uses.view(source), bytes -> stream.put(bytes, Limits.NO_DEADLINE))
            .then();
  }

  Mono<Void> receive(Span destination) {
    return destination.bytes() == 0
        ? Mono.empty()
        : Mono.create(this::take)
            .flatMap(offer ->
                Mono.using(
                    () -> uses.view(destination),
                    bytes -> relay.get(offer, bytes, Limits.NO_DEADLINE)))
            .then();
  }

  private void take(MonoSink<Offer> taker) {
    Offer offer;
    Throwable error;
    synchronized (this) {
      offer = offers.poll();
      error = failure;
      if (offer == null && error == null) {
        takers.add(taker);
      }
    }
    if (offer != null) {
      taker.success(offer);
    } else if (error != null) {
      taker.error(error);
    } else {
      taker.onCancel(() -> forget(taker));
    }
  }

  private synchronized void forget(MonoSink<Offer> taker) {
    takers.remove(taker);
  }

  private void onOffer(Offer offer) {
    MonoSink<Offer> taker;
    synchronized (this) {
      taker = takers.poll();
      if (taker == null) {
        offers.add(offer);
      }
    }
    if (taker != null) {
      taker.success(offer);
    }
  }

  private void onEnd(Throwable error) {
    MonoSink<Offer> taker;
    synchronized (this) {
      failure = error;
      taker = takers.poll();
    }
    // One error ends the communicator, which cancels the other takers.
    if (taker != null) {
      taker.error(error);
    }
  }
}
