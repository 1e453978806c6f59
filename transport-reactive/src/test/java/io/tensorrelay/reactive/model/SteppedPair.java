package io.tensorrelay.reactive.model;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.Transport;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.channel.direct.DirectChannel;
import io.tensorrelay.reactive.channel.mapped.MappedChannel;
import io.tensorrelay.reactive.channel.mapped.Mapper;
import io.tensorrelay.reactive.channel.paired.PairedChannel;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.ChannelTable.Choice;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.shm.LocalEnd;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.Pipe;
import io.tensorrelay.reactive.ranks.Edges;
import io.tensorrelay.reactive.ranks.Ranks;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import reactor.core.publisher.Mono;

/// Two engines whose loops, workers, device and clock advance only when a test says so.
final class SteppedPair {
  /// What joins the two.
  enum Kind {
    DIRECT,
    MAPPED,
    PAIRED,

    /// Mapped towards a GPU, and direct towards the host.
    BY_DESTINATION,
    /// Mapped from the host and from a GPU, as `auto` is on one host.
    BOTH_MAPPED,
    /// As `tcp` with no shared memory, on a link that every turn makes a millisecond longer.
    LONG_LINK
  }

  final ModelGpu gpu;
  final ModelMapper hostMapper = new ModelMapper();
  private final List<Runnable> tasks = Collections.synchronizedList(new ArrayList<>());
  private final List<End> ends = new ArrayList<>();
  private final long turnNs;
  private long nowNs;

  private final class End {
    final Workers workers = new Workers(tasks::add);
    // Links sleep at once, so that a missing wake-up shows.
    final Loop loop = new Loop(() -> nowNs, () -> {}, 0);
    final Memories memories;
    final ReactiveRelay relay;
    Link link;

    End(RelaySettings settings) {
      memories =
          new Memories(
              Allocator.privateHost(gpu), gpu, settings.placement().poolCacheBytes(), workers);
      Engine engine =
          new Engine(
              Ranks.engineOf(settings),
              loop,
              workers,
              memories,
              gpu.device(),
              Mono.fromRunnable(memories::close));
      relay = new ReactiveRelay(settings, engine, false);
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
    turnNs = kind == Kind.LONG_LINK ? 1_000_000 : 0;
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
    nowNs += turnNs;
    return ends.get(rank).loop.turn();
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
    end.loop.execute(() -> end.link.lose("it was cut off"));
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

  /// What its pools have given out, also as grants.
  long poolBytes(int rank) {
    return ends.get(rank).memories.usedBytes();
  }

  private void link(End end, LocalEnd side, Kind kind, byte[] id, UnaryOperator<Pipe> tap) {
    int rank = end.relay.rank();
    Peer peer = new Peer(Ranks.peer(1 - rank, "rank-" + (1 - rank)), Ranks.role(rank, 1 - rank), 1);
    FrameWriter out = new FrameWriter();
    IntFunction<ChannelContext> context =
        index -> new ChannelContext(end.loop, end.workers, end.memories, out, index);
    Supplier<Staging> staging = () -> new Staging(end.memories.pool(gpu.device()), true);
    Transport named = new Transport(kind.name(), "a model");
    IntFunction<Choice> direct =
        index -> DirectChannel.open(context.apply(index), side.exposed(), side.other().exposed());
    IntFunction<Choice> mapped =
        index ->
            new Choice(
                new MappedChannel(
                    context.apply(index), Mapper.device(gpu, end.memories), staging.get()),
                named);
    ChannelTable channels =
        switch (kind) {
          case DIRECT -> ChannelTable.single(direct.apply(0));
          case MAPPED -> ChannelTable.single(mapped.apply(0));
          case PAIRED ->
              ChannelTable.single(
                  new Choice(
                      new PairedChannel(
                          context.apply(0),
                          gpu.nccl().connect(id, rank, 2),
                          peer.role(),
                          staging.get(),
                          staging.get(),
                          Long.MAX_VALUE),
                      named));
          case LONG_LINK ->
              ChannelTable.single(
                  new Choice(new ModelSocket(context.apply(0), gpu.progress), named));
          case BY_DESTINATION ->
              split(
                  mapped.apply(0),
                  direct.apply(1),
                  way -> way == Direction.HOST_TO_GPU || way == Direction.GPU_TO_GPU);
          case BOTH_MAPPED -> {
            Staging slots = new Staging(end.memories.pool(Device.cpu()), false);
            Choice host = new Choice(new MappedChannel(context.apply(1), hostMapper, slots), named);
            yield split(mapped.apply(0), host, Direction::isFromGpu);
          }
        };
    Connection connection =
        new Connection(
            peer,
            tap.apply(side.newPipe()),
            out,
            channels,
            kind == Kind.LONG_LINK ? null : side.lane(),
            kind == Kind.LONG_LINK ? null : side.other().lane(),
            true,
            true,
            true);
    end.link = end.relay.neighbours().link(connection, new Edges(true, true), "");
  }

  private static ChannelTable split(Choice first, Choice second, Predicate<Direction> takesFirst) {
    return new ChannelTable(
        List.of(first.channel(), second.channel()),
        Stream.of(Direction.values())
            .collect(Collectors.toMap(way -> way, way -> takesFirst.test(way) ? first : second)));
  }
}
