package io.tensorrelay.reactive.testing;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelayStats;
import io.tensorrelay.reactive.channel.direct.DirectChannel;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.EngineSettings;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.shm.LocalEnd;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.tensor.Device;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import reactor.core.publisher.Mono;

/// An engine on host memory that an [InlineDriver] turns, and the tensors that are open in it.
record InlineEngine(Engine engine, OpenTensors tensors) {
  static InlineEngine start(EngineSettings settings, InlineDriver driver) {
    Workers workers = new Workers(Runnable::run);
    Memories memories =
        new Memories(
            Allocator.privateHost(null), null, settings.placement().poolCacheBytes(), workers);
    OpenTensors tensors = new OpenTensors();
    memories.pool(Device.cpu()).track(tensors);
    return new InlineEngine(
        new Engine(
            settings,
            driver.newLoop(),
            workers,
            memories,
            Device.cpu(),
            Mono.fromRunnable(memories::close)),
        tensors);
  }

  /// This side of a link within the JVM.
  Connection connect(Peer peer, LocalEnd end) {
    FrameWriter out = new FrameWriter();
    ChannelContext context =
        new ChannelContext(engine.loop(), new Workers(Runnable::run), engine.memories(), out, 0);
    ChannelTable channels =
        ChannelTable.single(DirectChannel.open(context, end.exposed(), end.other().exposed()));
    return new Connection(
        peer, end.newPipe(), out, channels, end.lane(), end.other().lane(), true, false, false);
  }

  /// Throws an [AssertionError] if it still holds something a second after `startNs`.
  void assertIdle(String who, long startNs) {
    while (!stats().equals(RelayStats.IDLE)) {
      if (System.nanoTime() - startNs > TimeUnit.SECONDS.toNanos(1)) {
        throw new AssertionError(who + " still holds " + stats() + tensors.describe());
      }
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(1));
    }
  }

  private RelayStats stats() {
    return requireNonNull(engine.stats().toFuture().join());
  }
}
