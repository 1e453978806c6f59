package io.tensorrelay.reactive.engine;

import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/// Sends a tensor of each kind of memory both ways over a new link, and checks every byte. Blocks.
///
/// Both sides open the stream `\0warm-up` and send on it, as `uint8[65536]`, a host tensor and, if
/// they have a GPU, a device tensor, and then END. Byte `i` of the `n`-th, counted from 1, is
/// `(epoch + 7 * sender's rank + 13 * n + i) mod 251`.
///
/// `connect()` waits for that. On a relay that is already running, traffic starts beside it, and a
/// failed check drops the link.
final class WarmUp {
  private static final String STREAM = "\0warm-up";
  // Too large to ride in an offer, so that it takes the channel's own path.
  private static final int BYTES = 2 * Limits.INLINE_BYTES;

  private static final Scheduler WORKERS = Schedulers.fromExecutor(Workers.THREADS, true);

  private WarmUp() {}

  static void run(Engine engine, Link link, Attempt attempt) {
    Peer peer = link.peer();
    Identity self = engine.settings().self();
    Memories memories = engine.memories();
    List<byte[]> received = new CopyOnWriteArrayList<>();
    List<Tensor> sent = new ArrayList<>();
    try (TensorStream stream =
        link.streams().open(STREAM, Map.of(), Timer.nanos(attempt.timeout()))) {
      for (Device device :
          memories.hasGpu()
              ? List.of(Device.cpu(), memories.gpu().device())
              : List.of(Device.cpu())) {
        // One at a time, or each of many new links would make a slab of its own.
        synchronized (memories) {
          sent.add(
              engine.allocations().allocate(TensorSpec.of(DType.UINT8, Shape.of(BYTES)), device));
        }
        sent.getLast().copyFrom(pattern(peer, self.id(), sent.size()));
      }
      Mono<Void> exchange =
          Mono.when(
              stream.send(Flux.fromIterable(sent), TransferOptions.within(attempt.timeout())),
              stream
                  .receive()
                  .transform(Discards.publishOn(WORKERS))
                  .map(WarmUp::take)
                  .doOnNext(received::add)
                  .transform(Discards::close));
      var _ =
          attempt.await(
              exchange.thenReturn(true), () -> peer.label() + " has not finished the warm-up");
      for (int i = 0; i < Math.max(1, received.size()); i++) {
        if (received.isEmpty()
            || !Arrays.equals(received.get(i), pattern(peer, peer.id(), i + 1))) {
          throw new NativeFailureException(
              "the warm-up from "
                  + peer.label()
                  + " to "
                  + self.label()
                  + " arrived with wrong bytes");
        }
      }
    } finally {
      sent.forEach(Tensor::close);
    }
  }

  /// Closed at once, since the next may need its share of the receive budget.
  private static byte[] take(Tensor tensor) {
    try (tensor) {
      return tensor.toByteArray();
    }
  }

  private static byte[] pattern(Peer link, int sender, int index) {
    byte[] bytes = new byte[BYTES];
    for (int i = 0; i < BYTES; i++) {
      bytes[i] = (byte) ((link.epoch() + 7L * sender + 13L * index + i) % 251);
    }
    return bytes;
  }
}
