package io.tensorrelay;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorFactory;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One rank's links to its peers. Thread-safe.
///
/// As a [TensorSink] it is the default stream to its only destination. As a [TensorSource] it is
/// the default streams of all its sources, merged fairly; that outlives the loss of a peer, and
/// reports the loss once no source is left. A rank that was lost is linked again when it is back,
/// and operations with it fail until then. A peer outside the topology, or an ambiguous one, is an
/// [IllegalArgumentException], signalled if the method returns a publisher, a sink or a source.
///
/// Publishers are cold, and signal on the relay's thread unless the relay has a callback scheduler
/// or a method says otherwise. A bad argument, and anything asked of a relay that has closed, may
/// be signalled on the subscriber's thread.
public interface Relay extends TensorSink, TensorSource, TensorFactory, AutoCloseable {
  static RelayBuilder builder() {
    return new RelayBuilder();
  }

  int rank();

  int worldSize();

  String engineId();

  /// Where [#allocate(DType, Shape)] puts tensors, and where tensors from a peer's GPU land.
  Device device();

  /// The ranks that this one sends to, in order.
  List<Integer> destinations();

  /// The ranks that this one receives from, in order.
  List<Integer> sources();

  /// The transport that carries tensors from `memory` to `peer`, or `none` while there is no link.
  Transport transport(int peer, Device memory);

  /// The default stream to one destination.
  TensorSink to(int peer);

  /// The default stream from one source.
  TensorSource from(int peer);

  /// [TensorSink#put(Tensor)] on the default stream to one destination.
  default Mono<Completion> put(int peer, Tensor tensor) {
    return to(peer).put(tensor);
  }

  /// [TensorSource#receive()] on the default stream from one source.
  default Flux<Tensor> receive(int peer) {
    return from(peer).receive();
  }

  /// Takes uninitialised memory from the pool, on the host or on this relay's GPU. It moves in one
  /// copy. The call never waits for memory to come back, but may take as long as growing the pool.
  ///
  /// @throws io.tensorrelay.error.RejectedException if there is no room
  Tensor allocate(DType dtype, Shape shape, Device device);

  @Override
  default Tensor allocate(DType dtype, Shape shape) {
    return allocate(dtype, shape, device());
  }

  /// As `allocate`, but grows the pool on another thread, and waits for room until the timeout. It
  /// starts on subscription, and the subscriber closes the tensor; cancelling gives the memory
  /// back. Without a callback scheduler, it signals on the subscriber's thread if the pool has
  /// room, and otherwise on a worker's or a timer's.
  Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device);

  /// Wraps memory that was made elsewhere on this relay's GPU.
  ///
  /// @param onRelease runs once, on any thread, when the last handle and transfer have let go
  Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease);

  /// On subscription, fetches an offer into the caller's tensors, which must have its dtypes and
  /// shapes. They are borrowed, and the caller closes them. After a failure or a cancellation their
  /// contents are undefined, and the device may write to them until [Tensor#released()]. Cancelling
  /// refuses the offer if the get has claimed it.
  Mono<Completion> get(Offer offer, List<Tensor> destinations, TransferOptions options);

  /// As [#get(Offer, List, TransferOptions)], for an offer of one tensor.
  default Mono<Completion> get(Offer offer, Tensor destination, TransferOptions options) {
    return get(offer, List.of(destination), options);
  }

  /// As [#get(Offer, Tensor, TransferOptions)], with the default options.
  default Mono<Completion> get(Offer offer, Tensor destination) {
    return get(offer, destination, TransferOptions.DEFAULT);
  }

  /// Refuses an offer, so that its put fails with this reason. An offer that is gone is ignored.
  void reject(Offer offer, String reason);

  /// On subscription, borrows a tensor and makes an offer for the application to carry to `peer`.
  /// It needs no demand, and holds no credit until it is fetched. The caller closes the tensor.
  /// Cancelling before the operation is emitted withdraws the offer; after that, closing the
  /// operation does.
  ///
  /// @param requestId what [#cleanup] knows it by, or empty
  /// @param options whose timeout is the offer's expiry
  Mono<PutOperation> prepare(int peer, Tensor tensor, String requestId, TransferOptions options);

  /// As [#prepare(int, Tensor, String, TransferOptions)], to the only destination and without a
  /// request id.
  Mono<PutOperation> prepare(Tensor tensor);

  /// Opens the stream with this name, or claims it if the peer has opened it. While it is open, the
  /// name gives the same stream again. It fails if the peer does not take it up within the timeout.
  /// Both directions work with any source or destination.
  ///
  /// [#serve] gets no stream whose name this side has claimed. On a rank's edge to itself, a stream
  /// receives what it sends.
  TensorStream stream(int peer, String name, Map<String, String> attributes);

  default TensorStream stream(int peer, String name) {
    return stream(peer, name, Map.of());
  }

  /// Gives `handler` each stream that a peer opens and nobody has claimed by name. It is called,
  /// and its publisher subscribed to, on the relay's thread or the callback scheduler. Tensors and
  /// messages that the publisher emits or discards are closed.
  ///
  /// The stream ends when the handler's publisher completes, and fails when it fails. If the stream
  /// is cancelled or fails, or the caller hangs up, the handler is cancelled: at once, or after the
  /// close timeout if it still has something to finish. While `maxStreams` handlers run, more
  /// streams are refused. Disposing stops taking streams up; running handlers go on.
  Disposable serve(Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams);

  default Disposable serve(Function<? super TensorStream, ? extends Publisher<?>> handler) {
    return serve(handler, Integer.MAX_VALUE);
  }

  /// On subscription, does what `serve` does, with the subscriber's `Context` in every handler.
  /// Cancelling stops taking streams up, and running handlers go on. It never completes, even when
  /// the relay closes, and fails only at once, on the subscriber's thread: if the relay is already
  /// serving, or `maxStreams` is below 1.
  default Mono<Void> serving(
      Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams) {
    return Mono.deferContextual(context ->
        Mono.using(
            () ->
                serve(stream -> Flux.from(handler.apply(stream)).contextWrite(context), maxStreams),
            _ -> Mono.never(),
            Disposable::dispose));
  }

  /// Ends the streams of this name, and the prepared puts and gets of this request, with every peer
  /// and with an error on both sides. An unknown id is harmless, and the id can be used again. Once
  /// this returns, the sources of its puts may be overwritten.
  void cleanup(String requestId);

  /// On subscription, counts what the relay holds, and emits that. Cancelling drops the answer.
  Mono<RelayStats> stats();

  /// As [#stats()], but lists each stream and pending operation, with what it is waiting for. It
  /// signals on the relay's thread even with a callback scheduler, which may be what is stuck.
  Mono<RelaySnapshot> snapshot();

  /// On subscription, refuses new work, lets transfers finish until `deadline`, fails the rest and
  /// frees the relay. Cancelling does not stop it. Tensors stay valid until they are closed. It
  /// signals on a worker's thread, or the subscriber's once the relay has closed, and never through
  /// the callback scheduler.
  Mono<Void> closeGracefully(Duration deadline);

  /// Closes with the builder's close timeout. It waits for that, except on a non-blocking thread.
  @Override
  void close();
}
