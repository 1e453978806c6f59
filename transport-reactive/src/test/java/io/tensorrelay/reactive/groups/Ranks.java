package io.tensorrelay.reactive.groups;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// All the ranks of one group, in this process.
public final class Ranks implements AutoCloseable {
  private final List<Group> groups;

  public Ranks(int size, Consumer<GroupBuilder> settings) {
    this.groups = join(size, settings);
  }

  public static Ranks onHost(int size) {
    return new Ranks(size, _ -> {});
  }

  /// The groups alone, which the caller closes.
  static List<Group> join(int size, Consumer<GroupBuilder> settings) {
    String address = "tcp://127.0.0.1:" + Ports.free();
    return Flux.range(0, size)
        .flatMapSequential(rank -> {
          GroupBuilder builder =
              Group.builder()
                  .environment(Map.of())
                  .backend("host")
                  .links(relay -> relay.idleStrategy(IdleStrategy.PARK));
          settings.accept(builder);
          return builder.rendezvous(address).rank(rank).worldSize(size).join();
        })
        .collectList()
        .block();
  }

  public Group get(int rank) {
    return groups.get(rank);
  }

  public Tensor ints(int rank, int... values) {
    return get(rank).allocate(DType.INT32, Shape.of(values.length)).copyFrom(values);
  }

  /// Starts this on every rank, and waits for the results, in rank order.
  public <T> List<T> all(Function<Group, Mono<T>> action) {
    return Flux.fromIterable(groups).flatMapSequential(action).collectList().block();
  }

  /// Collects garbage until `done` is.
  public static void collectUntil(CompletableFuture<?> done) {
    Flux.interval(Duration.ofMillis(20), Schedulers.boundedElastic())
        .onBackpressureDrop()
        .doOnNext(_ -> System.gc())
        .takeUntilOther(Mono.fromFuture(done).thenReturn(true))
        .blockLast();
  }

  @Override
  public void close() {
    all(group -> group.closeGracefully(Duration.ofSeconds(10)));
  }
}
