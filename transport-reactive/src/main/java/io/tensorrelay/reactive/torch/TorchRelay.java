package io.tensorrelay.reactive.torch;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Stands at either end of sglang-omni's `NcclRelay`, which needs no change. Thread-safe.
///
/// That relay is bare NCCL: tensors pair by their order alone, a posted transfer cannot be
/// cancelled, and one that times out ends the relay. Publishers signal as a [Group]'s do.
public final class TorchRelay implements AutoCloseable {
  private final Group world;
  private final Group group;
  private final String engineId;
  private final List<Integer> destinations;
  private final List<Integer> sources;

  /// A send that has been started.
  ///
  /// @param metadata what the receiver needs
  /// @param completion replays the outcome. Success means that the tensor was read, and not that it
  ///   has arrived. Subscribing and cancelling change nothing. It signals on the group's thread, or
  ///   the subscriber's once the outcome is known
  public record Put(TensorMetadata metadata, Mono<Void> completion) {}

  private TorchRelay(
      Group world,
      Group group,
      String engineId,
      List<Integer> destinations,
      List<Integer> sources) {
    this.world = world;
    this.group = group;
    this.engineId = engineId;
    this.destinations = destinations;
    this.sources = sources;
  }

  /// On subscription, joins the Python ranks' default group, which `world` describes, and takes
  /// part in their constructor's barriers and warm-up. The subscriber closes the relay, which comes
  /// on a thread that may block. Cancelling frees what was set up.
  public static Mono<TorchRelay> connect(
      GroupBuilder world, String engineId, List<Integer> sendTo, List<Integer> receiveFrom) {
    List<Integer> destinations = List.copyOf(sendTo);
    List<Integer> sources = List.copyOf(receiveFrom);
    return world
        .peers(Peers.PYTORCH_EAGER)
        .join()
        .flatMap(all ->
            GroupResources.abandonUnless(
                all,
                all.subgroup(IntStream.range(0, all.size()).toArray())
                    .flatMap(group ->
                        GroupResources.abandonUnless(
                            group,
                            new TorchRelay(all, group, engineId, destinations, sources)
                                .warmUp()))));
  }

  /// The Python ranks send before they receive, and a first send blocks, so this one receives
  /// first.
  private Mono<TorchRelay> warmUp() {
    Mono<Void> exchange =
        Mono.using(
            () -> group.allocate(DType.FLOAT32, Shape.of(1)).copyFrom(new float[] {1}),
            one ->
                group
                    .barrier()
                    .thenMany(
                        Flux.fromIterable(sources).concatMap(rank -> group.receive(one, rank)))
                    .thenMany(
                        Flux.fromIterable(destinations).concatMap(rank -> group.send(one, rank)))
                    .then(group.barrier()));
    return exchange
        .subscribeOn(Schedulers.boundedElastic())
        .thenReturn(this)
        .publishOn(Schedulers.boundedElastic());
  }

  /// The group that the transfers run on, which also allocates and wraps tensors.
  public Group group() {
    return group;
  }

  /// As [#put(int, Tensor)], to the only destination.
  public Mono<Put> put(Tensor tensor) {
    return destinations.size() == 1
        ? put(destinations.getFirst(), tensor)
        : Mono.error(
            new IllegalArgumentException(
                "this rank sends to ranks " + destinations + ", so name one"));
  }

  /// On subscription, borrows the tensor, starts its send, and emits at once. The receiver must
  /// fetch in the order of the puts. The caller closes the tensor. It emits on the subscriber's
  /// thread, and cancelling does not stop a send that has started.
  public Mono<Put> put(int peer, Tensor tensor) {
    return Mono.fromSupplier(() -> {
      check(peer, destinations, "send to");
      CompletableFuture<?> sent = group.send(tensor, peer).toFuture();
      // Bad arguments fail at once, and the peer must not be told to wait for such a tensor.
      if (sent.isCompletedExceptionally()) {
        throw Exceptions.propagate(sent.exceptionNow());
      }
      return new Put(
          new TensorMetadata(engineId, group.rank(), tensor.spec(), tensor.device()),
          Mono.fromFuture(sent, true).then());
    });
  }

  /// On subscription, borrows `destination`, and fills it with the source's next tensor. It must
  /// have the size that `metadata` gives, and its dtype unless one of the two is `uint8`. The
  /// caller closes it. Cancelling ends only the wait: the receive still takes that tensor, so leave
  /// `destination` alone until [Tensor#released()].
  public Mono<Void> get(TensorMetadata metadata, Tensor destination) {
    return Mono.defer(() -> {
      check(metadata.source(), sources, "receive from");
      TensorSpec sent = metadata.spec();
      boolean asBytes = sent.dtype() == DType.UINT8 || destination.dtype() == DType.UINT8;
      if (sent.byteSize() != destination.byteSize()
          || (!asBytes && sent.dtype() != destination.dtype())) {
        throw new MismatchException(
            "rank "
                + metadata.source()
                + " sends "
                + sent
                + ", which does not fit "
                + destination.spec());
      }
      return group.receive(destination, metadata.source());
    });
  }

  private void check(int peer, List<Integer> ranks, String verb) {
    if (!ranks.contains(peer)) {
      throw new IllegalArgumentException(
          "rank " + group.rank() + " cannot " + verb + " rank " + peer + ", only " + ranks);
    }
  }

  /// Closes both groups, in the order that PyTorch does. See [Group#close()].
  @Override
  public void close() {
    try (world) {
      group.close();
    }
  }
}
