package io.tensorrelay.reactive.engine.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.send.Outbox;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.send.Revocations;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Revocation;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The application's view of a [NamedStream]. Every call passes its work to the loop.
final class StreamHandle implements TensorStream, Put.Target {
  private final Loop loop;
  private final Publishers publishers;
  private final Identity peer;
  private final String name;
  private final Revocations revocations;
  private final long openedAt;
  private final TensorSink sink;
  private final TensorSource source;

  /// Set by the first command, so every later one finds it.
  private volatile @Nullable NamedStream stream;

  /// Set in its place if there is no link.
  private volatile @Nullable Cause refusal;

  StreamHandle(
      Loop loop, Publishers publishers, Revocations revocations, Identity peer, String name) {
    this.loop = loop;
    this.publishers = publishers;
    this.revocations = revocations;
    this.peer = peer;
    this.name = name;
    this.openedAt = revocations.now();
    this.sink = publishers.sink(this);
    this.source = publishers.source(delivery -> delivery.attach(List.of(stream().inbox())));
  }

  void refuse(Cause cause) {
    refusal = cause;
  }

  @Override
  public Outbox outbox() {
    return stream().outbox();
  }

  @Override
  public Runnable watch(Put put) {
    return revocations.add(name, put);
  }

  void bind(NamedStream state) {
    stream = state;
  }

  @Override
  public String name() {
    return name;
  }

  @Override
  public int peer() {
    return peer.id();
  }

  @Override
  public Mono<Map<String, String>> attributes() {
    return onLoop(NamedStream::attributes);
  }

  @Override
  public Mono<Map<String, String>> closingAttributes() {
    return onLoop(NamedStream::closingAttributes);
  }

  @Override
  public TensorStream landOn(Device device) {
    publishers.checkDevice(device);
    ifOpened(state -> state.inbox().landOn(device));
    return this;
  }

  @Override
  public Mono<Void> end(Map<String, String> closingAttributes) {
    Map<String, String> copy = Map.copyOf(closingAttributes);
    return onLoop(
            state -> {
              Limits.checkAttributes(copy);
              state.end(copy);
              return state.endSent();
            })
        .doFirst(this::markEnded);
  }

  @Override
  public void cancel(String reason) {
    reset(NamedStream.cancellation(name, requireNonNull(reason)));
  }

  @Override
  public void fail(Throwable error) {
    reset(NamedStream.failure(name, requireNonNull(error)));
  }

  @Override
  public void close() {
    Revocation why = NamedStream.cancellation(name, "it was closed without an end");
    boolean revoked = ownsName() && revocations.revokeUnended(name, why);
    afterRevoking(state -> state.close(why, revoked));
  }

  /// Ends this direction behind the puts made so far, and closes.
  void complete() {
    markEnded();
    ifOpened(state -> state.end(Map.of()));
    close();
  }

  private void reset(Revocation why) {
    if (ownsName()) {
      revocations.revokeStream(name, why);
    }
    afterRevoking(state -> state.onRevoked(why));
  }

  private void afterRevoking(Consumer<NamedStream> command) {
    long when = revocations.now();
    ifOpened(command.andThen(_ -> revocations.onReset(name, when)));
  }

  private void ifOpened(Consumer<NamedStream> command) {
    if (refusal == null) {
      loop.execute(() -> command.accept(stream()));
    }
  }

  private void markEnded() {
    if (ownsName()) {
      revocations.markEnded(name);
    }
  }

  /// The name of a finished stream may be another's by now.
  private boolean ownsName() {
    // In this order, since a reset is forgotten once its stream has finished.
    if (revocations.wasReset(name, openedAt)) {
      return false;
    }
    NamedStream state = stream;
    return state == null || !state.isFinished();
  }

  @Override
  public Mono<Completion> put(Tensor tensor, TransferOptions options) {
    return sink.put(tensor, options);
  }

  @Override
  public Mono<Completion> put(Message message, TransferOptions options) {
    return sink.put(message, options);
  }

  @Override
  public Mono<Completion> lend(Tensor tensor, TransferOptions options) {
    return sink.lend(tensor, options);
  }

  @Override
  public Flux<Completion> send(Publisher<Tensor> tensors, TransferOptions options) {
    return sink.send(tensors, options);
  }

  @Override
  public Flux<Completion> sendMessages(Publisher<Message> messages, TransferOptions options) {
    return sink.sendMessages(messages, options);
  }

  @Override
  public Flux<Tensor> receive() {
    return source.receive();
  }

  @Override
  public Flux<Tensor> borrow() {
    return source.borrow();
  }

  @Override
  public Flux<Message> messages() {
    return source.messages();
  }

  @Override
  public Flux<Offer> offers() {
    return source.offers();
  }

  @Override
  public String toString() {
    return "stream '" + Limits.printable(name) + "' with " + peer.label();
  }

  private <T> Mono<T> onLoop(Function<NamedStream, Mono<T>> action) {
    return publishers.onLoop(() -> action.apply(stream()));
  }

  private NamedStream stream() {
    Cause cause = refusal;
    if (cause != null) {
      throw cause.toError(Arrival.NO);
    }
    return requireNonNull(stream);
  }
}
