package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.receive.Delivery;
import io.tensorrelay.reactive.engine.receive.Fetches;
import io.tensorrelay.reactive.engine.receive.Form;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.send.Puts;
import io.tensorrelay.reactive.engine.send.Revocations;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Makes the publishers that the application holds. Thread-safe.
public final class Publishers {
  private final Loop loop;
  private final Memories memories;
  private final Puts puts;
  private final RelaySettings.Flow flow;
  private final Duration timeout;
  private final Hop hop;

  /// `timeout` is for operations that name none.
  public Publishers(
      Loop loop, Memories memories, RelaySettings.Flow flow, Duration timeout, Hop hop) {
    this(loop, memories, new Puts(loop, memories, timeout), flow, timeout, hop);
  }

  private Publishers(
      Loop loop, Memories memories, Puts puts, RelaySettings.Flow flow, Duration timeout, Hop hop) {
    this.loop = loop;
    this.memories = memories;
    this.puts = puts;
    this.flow = flow;
    this.timeout = timeout;
    this.hop = hop;
  }

  public TensorSink sink(Put.Target target) {
    return new OutboxSink(loop, puts, flow, hop, target);
  }

  /// A source whose subscribers `attach` joins to their inboxes, on the loop. A [RelayException]
  /// from that is the subscriber's.
  public TensorSource source(Consumer<Delivery<?>> attach) {
    return new InboxSource(loop, hop, attach);
  }

  <T> Flux<T> elements(Form<T> form, Consumer<Delivery<?>> attach) {
    return new InboxSource(loop, hop, attach).signalled(form);
  }

  /// On subscription, offers `tensor` for its peer to fetch.
  public Mono<PutOperation> prepare(Put.Target target, Tensor tensor, TransferOptions options) {
    return PreparedPut.prepare(puts, hop, target, tensor, options);
  }

  /// On subscription, fetches an offer through what `fetches` then gives.
  public Mono<Completion> get(
      Supplier<Fetches> fetches, Offer offer, List<Tensor> destinations, TransferOptions options) {
    List<Tensor> tensors = List.copyOf(destinations);
    long timeoutNs = Timer.nanos(Objects.requireNonNullElse(options.timeout(), timeout));
    return hop.apply(
        Mono.create(sink ->
            sink.onCancel(
                fetches
                    .get()
                    .get(
                        offer,
                        LeasedTensors.destination(memories, tensors, options),
                        timeoutNs,
                        sink))));
  }

  /// A stream that could not be opened, whose every operation fails.
  public TensorStream failedStream(Identity peer, String name, Cause cause) {
    StreamHandle handle = new StreamHandle(loop, this, new Revocations(), peer, name);
    handle.refuse(cause);
    return handle;
  }

  /// The same, for the engine's own streams, which must not wait for the application's threads.
  Publishers withoutHop() {
    return new Publishers(loop, memories, puts, flow, timeout, Hop.NONE);
  }

  /// On subscription, follows the publisher that `action` gives on the loop.
  <T> Mono<T> onLoop(Supplier<Mono<T>> action) {
    return hop.apply(loop.call(action).flatMap(Function.identity()));
  }

  void checkDevice(Device device) {
    memories.check(device);
  }
}
