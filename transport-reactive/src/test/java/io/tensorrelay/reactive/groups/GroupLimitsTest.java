package io.tensorrelay.reactive.groups;

import static java.util.Collections.nCopies;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.SparseRows;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.model.ModelCollectives;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// Groups at their limits and ends, with every rank in this process.
@Timeout(30)
class GroupLimitsTest {
  private final List<Group> groups = new ArrayList<>();
  private final List<Tensor> tensors = new ArrayList<>();
  private final List<Throwable> dropped = new CopyOnWriteArrayList<>();

  @AfterEach
  void closeAll() {
    try {
      tensors.forEach(Tensor::close);
      Flux.fromIterable(groups)
          .flatMap(group -> group.closeGracefully(Duration.ofSeconds(20)))
          .blockLast();
    } finally {
      Hooks.resetOnErrorDropped();
    }
    assertThat(dropped).isEmpty();
  }

  private void join(int size, Consumer<GroupBuilder> backend) {
    Hooks.onErrorDropped(dropped::add);
    String address = "tcp://127.0.0.1:" + Ports.free();
    groups.addAll(
        Flux.range(0, size)
            .flatMapSequential(rank -> {
              GroupBuilder builder = Group.builder().environment(Map.of());
              backend.accept(builder);
              return builder.rendezvous(address).rank(rank).worldSize(size).join();
            })
            .collectList()
            .block());
  }

  private void join(int size) {
    join(size, builder -> builder.backend("host"));
  }

  private Tensor allocate(int rank, DType dtype, long... dims) {
    tensors.add(groups.get(rank).allocate(dtype, Shape.of(dims)));
    return tensors.getLast();
  }

  private void meet() {
    Flux.fromIterable(groups).flatMap(Group::barrier).blockLast();
  }

  private Loop loopOf(int rank) {
    return ((ReactiveGroup) groups.get(rank)).resources().loop();
  }

  /// Stops a rank's loop, and so its deadlines, until the result is completed.
  private CompletableFuture<Void> hold(int rank) {
    CompletableFuture<Void> held = new CompletableFuture<>();
    CompletableFuture<Void> free = new CompletableFuture<>();
    loopOf(rank)
        .execute(() -> {
          held.complete(null);
          free.join();
        });
    held.join();
    return free;
  }

  @Test
  void aReceiveThatIsPairedJustBeforeItsDeadlineSucceedsAsItsSendDoes() {
    join(2);
    Tensor source = allocate(1, DType.INT8, 3).copyFrom(new byte[] {1, 2, 3});
    Tensor slot = allocate(0, DType.INT8, 3);
    CompletableFuture<Void> sending = groups.get(1).send(source, 0).toFuture();
    meet();
    // The sender is held until the receiver's loop is past the deadline, so no byte comes before.
    CompletableFuture<Void> pastDeadline = hold(1);
    CompletableFuture<Void> receiving =
        groups.get(0).within(Duration.ofNanos(1)).receive(slot, 1).toFuture();
    loopOf(0)
        .execute(() -> loopOf(0).schedule(Timer.of(() -> pastDeadline.complete(null)), 1_000_000));
    receiving.join();
    sending.join();
    assertThat(slot.toByteArray()).isEqualTo(source.toByteArray());
    meet();
  }

  @Tag("slow")
  @Test
  void asManyOperationsAsMayBePendingAllRun() {
    join(2);
    Tensor source = allocate(1, DType.UINT8, 0);
    int count = 65_535;
    List<Tensor> slots =
        IntStream.range(0, count).mapToObj(_ -> allocate(0, DType.UINT8, 0)).toList();
    CompletableFuture<Void> sending =
        Mono.when(nCopies(count, groups.get(1).send(source, 0))).toFuture();
    meet();
    Mono.when(slots.stream().map(slot -> groups.get(0).receive(slot, 1)).toList()).block();
    sending.join();
  }

  @Tag("slow")
  @Test
  void asManyOperationsAsMayBePendingCanBeCancelledWhileRankZeroIsBusy() {
    join(2);
    Tensor source = allocate(1, DType.UINT8, 0);
    CompletableFuture<Void> free = hold(0);
    try {
      Disposable sends = Mono.when(nCopies(60_000, groups.get(1).send(source, 0))).subscribe();
      passThroughLoopOf(1, source);
      sends.dispose();
      passThroughLoopOf(1, source);
    } finally {
      free.complete(null);
    }
    source.released().block();
    meet();
  }

  private void passThroughLoopOf(int rank, Tensor source) {
    StepVerifier.create(groups.get(rank).within(Duration.ofMillis(1)).send(source, 0))
        .verifyError(RelayTimeoutException.class);
  }

  @Tag("slow")
  @Test
  void batchesThatAreBoundTogetherStartHoweverManyTransfersTheyHave() {
    join(2);
    Tensor source = allocate(1, DType.INT8, 1).copyFrom(new byte[] {7});
    List<Tensor> slots =
        IntStream.range(0, 10_000).mapToObj(_ -> allocate(0, DType.INT8, 1)).toList();
    // The two sides cut them at different places, so none can go without all the others.
    Flux<Void> sending =
        Flux.just(1000, 2000, 2000, 2000, 2000, 1000)
            .flatMap(count ->
                groups.get(1).batch(b -> nCopies(count, source).forEach(each -> b.send(each, 0))));
    Flux.fromIterable(slots)
        .buffer(2000)
        .flatMap(some -> groups.get(0).batch(b -> some.forEach(slot -> b.receive(slot, 1))))
        .mergeWith(sending)
        .blockLast();
    assertThat(slots).allMatch(slot -> slot.toByteArray()[0] == 7);
  }

  @Test
  void theDeadlineOfACancelledCollectiveThatWaitsInLineDoesNotEndTheGroup() {
    join(2);
    Group group = groups.getFirst();
    Tensor word = allocate(0, DType.FLOAT32, 1);
    CompletableFuture<Void> subscribed = hold(0);
    // It has the later deadline, and holds up the send, which holds up the barrier.
    CompletableFuture<Void> unpaired =
        group.within(Duration.ofMillis(600)).receive(word, 1).toFuture();
    CompletableFuture<Void> sending = group.send(word, 1).toFuture();
    group.within(Duration.ofMillis(300)).barrier().subscribe().dispose();
    subscribed.complete(null);
    StepVerifier.create(Mono.fromFuture(unpaired)).verifyError(RelayTimeoutException.class);
    StepVerifier.create(groups.get(1).barrier()).verifyError(PeerCancelledException.class);
    groups.get(1).receive(allocate(1, DType.FLOAT32, 1), 0).block();
    sending.join();
  }

  private void joinWithEndlessHeadStart(String... devices) {
    Iterator<String> next = List.of(devices).iterator();
    join(
        devices.length,
        builder ->
            ModelCollectives.use(
                builder
                    .option(ModelCollectives.DEVICE, next.next())
                    .option(ModelCollectives.HEAD_START, "PT1H")));
  }

  @Test
  void onlyAReceiverOnItsSendersGpuIsHeldBackAndAShutdownEndsThat() {
    joinWithEndlessHeadStart("a", "a", "b");
    List<Tensor> words =
        IntStream.range(0, 3).mapToObj(rank -> allocate(rank, DType.FLOAT32, 1)).toList();
    Flux.range(0, 3).flatMap(rank -> groups.get(rank).broadcast(words.get(rank), 2)).blockLast();
    Flux.range(0, 3)
        .flatMap(rank -> groups.get(rank).allReduce(words.get(rank), ReduceOp.SUM))
        .blockLast();

    groups.get(0).send(words.get(0), 1).onErrorComplete().subscribe();
    StepVerifier.create(groups.get(1).within(Duration.ofMillis(200)).receive(words.get(1), 0))
        .verifyError(RelayTimeoutException.class);
    groups.get(1).shutdown("enough");
    words.get(1).released().block();
  }

  @Test
  void anEndedGroupDoesNotTouchItsStream() {
    join(1, ModelCollectives::use);
    Group group = groups.getFirst();
    SparseRows rows = new SparseRows(allocate(0, DType.INT64, 1), allocate(0, DType.FLOAT32, 1, 2));
    group.close();
    StepVerifier.create(group.allReduceSparse(rows)).verifyError(RelayClosedException.class);
    assertThatThrownBy(group::stream).isInstanceOf(RelayClosedException.class);
  }

  @Tag("slow")
  @Test
  void aShutdownEndsSplitsThatWaitForARank() {
    join(4);
    List<CompletableFuture<Group>> splits =
        List.of(groups.get(0).split(0, 0).toFuture(), groups.get(1).split(0, 0).toFuture());
    meet();
    groups.get(0).shutdown("enough");
    splits.forEach(split ->
        StepVerifier.create(Mono.fromFuture(split))
            .expectError(RelayException.class)
            .verify(Duration.ofSeconds(20)));
  }
}
