package io.tensorrelay.reactive.model;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.Transport;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.ranks.Edges;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.reactive.channel.direct.DirectChannel;
import io.tensorrelay.reactive.channel.mapped.MappedChannel;
import io.tensorrelay.reactive.channel.mapped.Mapper;
import io.tensorrelay.reactive.channel.paired.PairedChannel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.shm.LocalEnd;
import io.tensorrelay.reactive.engine.transfer.Host;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.transfer.Wiring;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import reactor.core.publisher.Mono;

/// Two engines whose loops, workers, device and clock advance only when a test says so.
final class SteppedPair {
  /// What joins the two.
  enum Kind {
    DIRECT,
    MAPPED,
    PAIRED
  }

  final ModelGpu gpu;
  private final List<Runnable> tasks = Collections.synchronizedList(new ArrayList<>());
  private final List<End> ends = new ArrayList<>();
  private long nowNs;

  private final class End {
    final Host host;
    final ReactiveRelay relay;
    Link link;

    End(RelaySettings settings) {
      Workers workers = new Workers(tasks::add);
      Memories memories =
          new Memories(
              Allocator.privateHost(gpu), gpu, settings.placement().poolCacheBytes(), workers);
      host = Host.of(new Loop(() -> nowNs, () -> {}), workers, memories, settings, gpu.device());
      relay =
          new ReactiveRelay(
              host,
              false,
              Mono.fromRunnable(() -> {
                memories.close();
              }));
    }
  }

  SteppedPair(Kind kind, BooleanSupplier deviceProgress, Consumer<RelayBuilder> configure) {
    this(kind, deviceProgress, configure, pipe -> pipe);
  }

  /// `tap` stands between each link and its pipe.
  SteppedPair(
      Kind kind,
      BooleanSupplier deviceProgress,
      Consumer<RelayBuilder> configure,
      UnaryOperator<Pipe> tap) {
    gpu = new ModelGpu(deviceProgress);
    for (int rank = 0; rank < 2; rank++) {
      RelayBuilder builder =
          Relay.builder()
              .environment(Map.of())
              .rendezvous("tcp://127.0.0.1:1")
              .rank(rank)
              .worldSize(2);
      configure.accept(builder);
      ends.add(new End(RelaySettings.of(builder)));
    }
    byte[] id = gpu.nccl().newId();
    LocalEnd side = LocalEnd.ofPair();
    link(ends.get(0), side, kind, id, tap);
    link(ends.get(1), side.other(), kind, id, tap);
  }

  Relay rank(int rank) {
    return ends.get(rank).relay;
  }

  int turn(int rank) {
    return ends.get(rank).host.loop().turn();
  }

  /// Runs one of the workers' tasks, if there is any.
  boolean work(int choice) {
    if (tasks.isEmpty()) {
      return false;
    }
    tasks.remove(choice % tasks.size()).run();
    return true;
  }

  void advance(Duration time) {
    nowNs += time.toNanos();
  }

  /// Makes one side take the other for dead, as a missed heartbeat does.
  void lose(int rank) {
    End end = ends.get(rank);
    end.host.loop().execute(() -> end.link.lose("it was cut off"));
  }

  /// Steps everything until nothing has happened for a good while.
  void settle() {
    for (int quiet = 0; quiet < 60; ) {
      quiet = turn(0) + turn(1) > 0 || work(0) ? 0 : quiet + 1;
    }
  }

  RelayStats stats(int rank) {
    CompletableFuture<RelayStats> stats = rank(rank).stats().toFuture();
    turn(rank);
    return stats.getNow(null);
  }

  private void link(End end, LocalEnd side, Kind kind, byte[] id, UnaryOperator<Pipe> tap) {
    Host host = end.host;
    FrameWriter out = new FrameWriter();
    ChannelContext context = new ChannelContext(host.loop(), host.workers(), host.memories(), out, 0);
    Supplier<Staging> staging = () -> new Staging(host.memories().pool(gpu.device()), true);
    Transport named = new Transport(kind.name(), "a model");
    ChannelTable routes =
        switch (kind) {
          case DIRECT -> DirectChannel.routes(context, side.lent(), side.other().lent());
          case MAPPED ->
              ChannelTable.single(
                  new MappedChannel(context, Mapper.device(gpu, host.memories()), staging.get()),
                  named);
          case PAIRED ->
              ChannelTable.single(
                  new PairedChannel(
                      context,
                      gpu.nccl().connect(id, host.rank(), 2),
                      host.rank() == 0 ? PairedChannel.Role.LEADER : PairedChannel.Role.FOLLOWER,
                      staging.get(),
                      staging.get(),
                      Long.MAX_VALUE),
                  named);
        };
    int peer = 1 - host.rank();
    Wiring wiring =
        new Wiring(
            host, Peer.of(peer, "rank-" + peer, 1), out, routes, side.lane(), side.other().lane());
    end.link = end.relay.addLink(wiring, tap.apply(side.newPipe()), new Edges(true, true), false);
  }
}
