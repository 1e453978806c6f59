package io.tensorrelay.reactive.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.transfer.Revocations;
import io.tensorrelay.reactive.transfer.Revocations.Revocation;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The application's view of a [NamedStream]. Every call passes its work to the loop.
final class StreamHandle implements TensorStream {
  private final Host host;
  private final int peer;
  private final String name;
  private final Revocations revocations;
  private final long openedAt;
  private final TensorSink sink;
  private final TensorSource source;

  /// Set by the first command, so every later one finds it.
  private volatile @Nullable NamedStream stream;

  StreamHandle(Wiring wiring, Revocations revocations, String name) {
    this.revocations = revocations;
    this.host = StreamTable.isReserved(name) ? wiring.host().withoutCallbacks() : wiring.host();
    this.peer = wiring.peer().rank();
    this.name = name;
    this.openedAt = revocations.now();
    this.sink = new OutboxSink(host, () -> stream().outbox, put -> revocations.add(name, put));
    this.source = new InboxSource(host, delivery -> delivery.attach(List.of(stream().inbox)));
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
    return peer;
  }

  @Override
  public Mono<Map<String, String>> attributes() {
    return onLoop(state -> state.attributes.asMono());
  }

  @Override
  public Mono<Map<String, String>> closingAttributes() {
    return onLoop(state -> state.closingAttributes.asMono());
  }

  @Override
  public TensorStream landOn(Device device) {
    host.memories().check(device);
    host.loop().execute(() -> stream().inbox.landOn(device));
    return this;
  }

  @Override
  public Mono<Void> end(Map<String, String> closingAttributes) {
    Map<String, String> copy = Map.copyOf(closingAttributes);
    return onLoop(
            state -> {
              Limits.checkAttributes(copy);
              state.end(copy);
              return state.endSent.asMono();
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
    if (ownsName()) {
      revocations.revokeUnended(name, why);
    }
    afterRevoking(() -> stream().close(why));
  }

  /// Ends this direction behind the puts made so far, and closes.
  void complete() {
    markEnded();
    host.loop().execute(() -> stream().end(Map.of()));
    close();
  }

  private void reset(Revocation why) {
    if (ownsName()) {
      revocations.revokeStream(name, why);
    }
    afterRevoking(() -> stream().onRevoked(why));
  }

  private void afterRevoking(Runnable command) {
    long when = revocations.now();
    host.loop()
        .execute(() -> {
          command.run();
          revocations.onReset(name, when);
        });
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
  public Flux<Message> messages() {
    return source.messages();
  }

  @Override
  public Flux<Offer> offers() {
    return source.offers();
  }

  @Override
  public String toString() {
    return "stream '" + Limits.printable(name) + "' with rank " + peer;
  }

  private <T> Mono<T> onLoop(Function<NamedStream, Mono<T>> action) {
    return host.signalled(
        host.loop().call(() -> action.apply(stream())).flatMap(Function.identity()));
  }

  private NamedStream stream() {
    return requireNonNull(stream);
  }
}
