package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.Collectors;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;

/// The operations of one [Drill], which go to one peer, with their sources and their outcomes.
final class Volley {
  final Sender sender;
  final List<Shot> shots = new ArrayList<>();
  final SplittableRandom random;
  final int peer;

  private final int firstId;
  private long used;

  /// One operation. Its first outcome stands.
  record Shot(Operation operation, long offset, CompletableFuture<Outcome> outcome) {
    Disposable follow(Mono<Completion> put, boolean cancelled) {
      return put.subscribe(
          _ -> outcome.complete(Outcome.CONFIRMED),
          error -> outcome.complete(Outcome.ofError(operation, error, cancelled)));
    }
  }

  /// Lays the contents out in the sender's scratch memory.
  Volley(Sender sender, Order order) {
    this.sender = sender;
    this.firstId = order.firstId();
    this.random = new SplittableRandom(sender.plan().seed() ^ firstId);
    List<Integer> peers = order.drill() == Drill.DROP_HANDLES ? order.javaPeers() : order.peers();
    this.peer = peers.get(random.nextInt(peers.size()));
    for (Operation operation : order.operations(sender.plan())) {
      shots.add(new Shot(operation, used, new CompletableFuture<>()));
      operation.fill(sender.scratch(), used);
      used += operation.paddedBytes();
    }
  }

  /// Puts the contents in the arena, and makes ready to overwrite them.
  void load() {
    sender.upload(0, used);
    sender.scratch().asSlice(0, used).fill(Sender.POISON);
  }

  Tensor source(Shot shot) {
    return sender.source(shot.operation(), shot.offset());
  }

  /// Opens a stream whose receiver lands or fetches. On a GPU, fetches are quicker to check.
  TensorStream open(int elements) {
    boolean lands = random.nextInt(sender.plan().device().isGpu() ? 8 : 2) == 0;
    return open(lands ? Way.LANDED : Way.FETCHED, elements);
  }

  TensorStream open(Way way, int elements) {
    return sender.relay().stream(peer, new StreamName(way, firstId, peer, elements).toString());
  }

  /// Ends a stream normally. That fails if the peer has gone, which its puts have already said.
  static void end(TensorStream stream) {
    var _ = stream.end().onErrorComplete(RelayException.class).subscribe();
    stream.close();
  }

  /// Writes over the sources, of which the receiver must get the old bytes or none. One copy does
  /// it if nothing holds any of them.
  void overwrite() {
    if (tryUpload(0, used)) {
      Activity.OVERWRITES.count(shots.size());
      return;
    }
    for (Shot shot : shots) {
      boolean written = tryUpload(shot.offset(), shot.operation().bytes());
      (written ? Activity.OVERWRITES : Activity.OVERWRITES_REFUSED).count();
    }
  }

  private boolean tryUpload(long offset, long bytes) {
    try {
      sender.upload(offset, bytes);
      return true;
    } catch (IllegalStateException held) {
      return false;
    }
  }

  /// Waits for all of these to end in any way, and returns whether they did within the patience.
  boolean await(List<? extends CompletableFuture<?>> futures) throws InterruptedException {
    try {
      CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new))
          .get(sender.plan().patience().toNanos(), TimeUnit.NANOSECONDS);
      return true;
    } catch (ExecutionException e) {
      return true;
    } catch (TimeoutException e) {
      Line.HUNG.say("the drill that starts with operation " + firstId);
      return false;
    }
  }

  void awaitOutcomes() throws InterruptedException {
    await(shots.stream().map(Shot::outcome).toList());
  }

  String report() {
    return shots.stream()
        .map(shot -> String.valueOf(shot.outcome().getNow(Outcome.HUNG).letter()) + peer)
        .collect(Collectors.joining());
  }
}
