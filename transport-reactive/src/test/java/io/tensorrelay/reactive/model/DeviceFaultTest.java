package io.tensorrelay.reactive.model;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.Transport;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;
import reactor.util.retry.Retry;

/// Relays with threads and sockets, on a modelled GPU that misbehaves as real ones have.
@Tag("slow")
class DeviceFaultTest {
  private static final Device GPU = Device.cuda(0);
  private static final TransferOptions BRIEFLY = TransferOptions.within(Duration.ofMillis(200));

  // The device takes about 50 polls over everything.
  private final ModelGpu gpu = new ModelGpu(() -> ThreadLocalRandom.current().nextInt(50) == 0);

  @AfterEach
  void nothingUndefinedHappened() {
    assertThat(gpu.violations()).isEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {ModelGpu.MAPPED, ModelGpu.PAIRED})
  void nothingIsEmittedBeforeTheDeviceHasFinishedThoughBothSidesSendFirst(String transport) {
    try (Pair pair = connect(builder -> builder.transport(transport).credits(1))) {
      Flux.just(pair.a(), pair.b())
          .flatMap(relay ->
              Mono.when(
                  relay.send(
                      Flux.range(0, 200)
                          .map(number -> Numbered.tensor(relay, number, 100, Device.cpu()))),
                  relay
                      .receive()
                      .take(200)
                      .publishOn(Schedulers.boundedElastic())
                      .map(Numbered::take)
                      .collectList()
                      .doOnNext(numbers ->
                          assertThat(numbers).isSorted().doesNotHaveDuplicates().hasSize(200))))
          .blockLast();

      Pair.awaitIdle(pair.a(), pair.b());
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {100, 70_000})
  void onlySmallChunksShareAGroupOfOverSixteen(int bytes) {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.PAIRED));
        Tensor source = pair.a().allocate(DType.UINT8, Shape.of(bytes))) {
      var received = pair.b().receive().doOnNext(Tensor::close).take(100).then().toFuture();
      gpu.nccl().stall(true);
      var sent = Flux.range(0, 100).flatMap(_ -> pair.a().put(source)).then().toFuture();
      Pair.await(
          () ->
              pair.b().stats().block().incoming() == 100
                  && pair.a().stats().block().creditsInUse() == 100,
          () -> "not all were offered");
      gpu.nccl().stall(false);

      CompletableFuture.allOf(sent, received).join();

      assertThat(gpu.nccl().largestGroup > 16).isEqualTo(bytes == 100);
    }
  }

  @Test
  void whenMappingFailsTheNextTransportIsTriedAndTheReasonKept() {
    gpu.refuseMappings();
    try (Pair pair = connect(builder -> builder.option("direct", "false"))) {
      Transport transport = pair.a().transport(1, GPU);

      assertThat(transport.name()).isEqualTo(ModelGpu.PAIRED);
      assertThat(transport.reason()).contains("model-ipc did not work", "cannot map");
      assertThat(pair.a().transport(1, Device.cpu()).name()).isEqualTo("shm");
    }
  }

  @Test
  void aMismatchedGetPostsNothing() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.PAIRED));
        Tensor source = pair.a().allocate(DType.FLOAT32, Shape.of(1024));
        Tensor destination = pair.b().allocate(DType.FLOAT32, Shape.of(1023))) {
      int posted = gpu.nccl().operations();
      PutOperation put = pair.a().prepare(source).block();

      StepVerifier.create(pair.b().get(put.offer(), destination))
          .verifyError(MismatchException.class);
      StepVerifier.create(put.completion()).verifyError(MismatchException.class);
      assertThat(gpu.nccl().operations()).isEqualTo(posted);
    }
  }

  @Test
  void aPostedSendThatTimesOutHoldsItsCreditAndMemoryUntilItDrains() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.PAIRED))) {
      BlockingQueue<Tensor> arrived = new LinkedBlockingQueue<>();
      pair.b().receive().subscribe(arrived::add);
      Tensor source = Numbered.tensor(pair.a(), 1, 100, GPU);
      CompletableFuture<Completion> put =
          post(pair.a(), source, TransferOptions.within(Duration.ofSeconds(1)));

      assertThatThrownBy(put::join).cause().isInstanceOf(RelayTimeoutException.class);
      source.close();
      assertThat(Pair.stats(pair.a())).isEqualTo(new RelayStats(1, 100, 1, 0, 0, 100));

      gpu.nccl().stall(false);
      source.released().block();
      Pair.awaitIdle(pair.a(), pair.b());
      assertThat(arrived).isEmpty();
    }
  }

  @Test
  void aTicketWrittenByAnAbortIsNoSuccessAndTheLinkIsRebuilt() {
    try (Pair pair =
            connect(builder ->
                builder
                    .transport(ModelGpu.PAIRED)
                    .timeout(Duration.ofSeconds(4))
                    .peerTimeout(Duration.ofSeconds(2)));
        Tensor source = Numbered.tensor(pair.a(), 1, 100, GPU)) {
      CompletableFuture<Tensor> arrival = pair.b().receive().next().toFuture();
      CompletableFuture<Completion> put =
          post(pair.a(), source, TransferOptions.within(Duration.ofMinutes(1)));

      assertThatThrownBy(put::join)
          .cause()
          .isInstanceOf(RelayException.class)
          .hasMessageContaining("a posted group has not finished");
      assertThatThrownBy(arrival::join).cause().isInstanceOf(RelayException.class);
      source.released().block();
      gpu.nccl().stall(false);

      pair.b()
          .receive()
          .retryWhen(Retry.fixedDelay(1000, Duration.ofMillis(10)))
          .subscribe(Tensor::close, _ -> {});
      assertThat(
              pair.a()
                  .put(source)
                  .retryWhen(
                      RelayRetry.safe(100, Duration.ofMillis(10))
                          .maxBackoff(Duration.ofMillis(100)))
                  .block())
          .isNotNull();
    }
  }

  @Test
  void anAbortThatNeverReturnsHoldsNeitherSubscribersNorClose() {
    CountDownLatch aborts = gpu.nccl().hangAborts();
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.PAIRED));
        Tensor source = Numbered.tensor(pair.a(), 1, 100, GPU)) {
      CompletableFuture<Tensor> arrival = pair.b().receive().next().toFuture();
      CompletableFuture<Completion> put = post(pair.a(), source, TransferOptions.DEFAULT);

      pair.a().closeGracefully(Duration.ZERO).block(Meeting.LIMIT);

      assertThatThrownBy(put::join).cause().isInstanceOf(RelayClosedException.class);
      assertThatThrownBy(arrival::join).cause().isInstanceOf(RelayClosedException.class);
      assertThat(source.released().toFuture())
          .as("memory that the device may still read")
          .isNotDone();
      aborts.countDown();
    }
  }

  @Test
  void versionsThatDifferAreNamed() {
    ModelGpu newer = new ModelGpu(() -> true);
    newer.nccl().version = "a newer model";

    assertThatThrownBy(() ->
            Pair.world(
                2,
                (builder, rank) ->
                    builder.transport(ModelGpu.PAIRED).backend(rank == 0 ? gpu : newer)))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll("rank 0 has the model", "rank 1 has a newer model");
  }

  @Test
  void aRelayWithAGpuAndOneWithoutConnectInOneJvm() {
    List<Relay> world =
        Pair.world(
            2, (builder, rank) -> builder.backend(gpu).device(rank == 0 ? GPU : Device.cpu()));
    try (Pair pair = new Pair(world.get(0), world.get(1));
        Tensor source = pair.a().allocate(DType.UINT8, Shape.of(100)).named("3")) {
      source.copyFromAsync(MemorySegment.ofArray(Numbered.bytes(3, 100))).block();
      CompletableFuture<Integer> arrived = pair.b().receive().next().map(Numbered::take).toFuture();

      assertThat(pair.a().put(source).block().transport().name()).isEqualTo("shm");
      assertThat(arrived.join()).isEqualTo(3);
      byte[] back = new byte[100];
      source.copyToAsync(MemorySegment.ofArray(back)).block();
      assertThat(back).isEqualTo(Numbered.bytes(3, 100));
    }
  }

  @Test
  void twoLinksStuckInAbortHoldNeitherSubscribersNorClose() {
    CountDownLatch aborts = gpu.nccl().hangAborts();
    List<Relay> world =
        Pair.world(3, (builder, _) -> builder.backend(gpu).transport(ModelGpu.PAIRED));
    try (Tensor source = Numbered.tensor(world.get(0), 1, 100, GPU)) {
      List<CompletableFuture<Completion>> puts =
          Stream.of(1, 2)
              .map(rank -> {
                world.get(rank).receive(0).subscribe(Tensor::close, _ -> {});
                return post(world.get(0).to(rank), source, TransferOptions.DEFAULT);
              })
              .toList();

      Flux.fromIterable(world)
          .flatMap(relay -> relay.closeGracefully(Duration.ZERO))
          .blockLast(Meeting.LIMIT);

      assertThat(puts)
          .allSatisfy(put ->
              assertThatThrownBy(put::join).cause().isInstanceOf(RelayClosedException.class));
    }
    aborts.countDown();
  }

  @Test
  void aFullDeviceIsAnErrorOnBothSidesAndThenRecovers() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.MAPPED));
        Tensor source = Numbered.tensor(pair.a(), 1, 8 << 20, GPU)) {
      gpu.limitTo(gpu.allocatedBytes() - (6 << 20));
      pair.b().receive().subscribe(Tensor::close);

      assertThatThrownBy(() -> pair.b().allocate(DType.UINT8, Shape.of(8 << 20)))
          .isInstanceOf(RejectedException.class)
          .hasMessageContaining("no room for 8388608 bytes on cuda:0");
      StepVerifier.create(pair.a().put(source))
          .verifyErrorSatisfies(error ->
              assertThat(error)
                  .isInstanceOf(RejectedException.class)
                  .hasMessageContainingAll("rank 1", "no room"));

      CompletableFuture<Tensor> waiting =
          pair.b().allocateAsync(DType.UINT8, Shape.of(8 << 20), GPU).toFuture();
      gpu.limitTo(Long.MAX_VALUE);
      waiting.join().close();
      assertThat(pair.a().put(source).block()).isNotNull();
    }
  }

  @Test
  void aSnapshotListsAnAllocationUntilItEndsInAnyWay() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.MAPPED))) {
      Mono<Tensor> allocation = pair.a().allocateAsync(DType.UINT8, Shape.of(8 << 20), GPU);
      Supplier<String> waits = () -> pair.a().snapshot().block().toString();
      Consumer<String> awaitListed =
          reason ->
              Pair.await(
                  () -> waits.get().contains("ALLOCATION of uint8[8388608] on cuda:0: " + reason),
                  waits);
      gpu.limitTo(0);

      Disposable cancelled = allocation.subscribe();
      awaitListed.accept("there is no room for 8388608 bytes");
      cancelled.dispose();
      assertThat(waits.get()).isEmpty();

      StepVerifier.create(allocation, 0)
          .then(() -> awaitListed.accept("there is no room"))
          .then(() -> gpu.limitTo(Long.MAX_VALUE))
          .then(() -> awaitListed.accept("its subscriber has not requested it"))
          .thenRequest(1)
          .assertNext(Tensor::close)
          .verifyComplete();
      assertThat(waits.get()).isEmpty();
    }
  }

  @Test
  void anAllocationThatFindsNoRoomTimesOutAndLeavesTheSnapshot() {
    try (Pair pair = connect(builder -> builder.timeout(Duration.ofMillis(200)))) {
      gpu.limitTo(0);

      StepVerifier.create(pair.a().allocateAsync(DType.UINT8, Shape.of(8 << 20), GPU))
          .verifyErrorSatisfies(error ->
              assertThat(error)
                  .isInstanceOf(RelayTimeoutException.class)
                  .hasMessageContainingAll("allocating uint8[8388608] timed out", "no room"));
      assertThat(pair.a().snapshot().block().entries()).isEmpty();
    }
  }

  @Test
  void anErrorWhileThePoolGrowsReachesTheAllocationsSubscriber() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.MAPPED))) {
      Error fatal = new UnsatisfiedLinkError("no allocator");
      gpu.failNextAllocation(fatal);

      StepVerifier.create(pair.a().allocateAsync(DType.UINT8, Shape.of(8 << 20), GPU))
          .expectErrorSatisfies(
              error -> assertThat(error).isInstanceOf(NativeFailureException.class).hasCause(fatal))
          .verify(Meeting.LIMIT);
      assertThat(pair.a().snapshot().block().entries()).isEmpty();
    }
  }

  @Test
  void aPutWaitsForTheWorkOrderedBeforeItAndSaysSo() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.MAPPED));
        Tensor source = Numbered.tensor(pair.a(), 1, 100, GPU)) {
      pair.b().receive().subscribe(Tensor::close);
      pair.a().put(source).block();

      StepVerifier.create(pair.a().put(source, BRIEFLY.withOrder(DeviceOrder.event(7))))
          .verifyErrorSatisfies(error ->
              assertThat(error)
                  .hasMessageEndingWith("the GPU work ordered before it has not finished"));
      CompletableFuture<Completion> ordered =
          pair.a().put(source, TransferOptions.after(DeviceOrder.event(7))).toFuture();
      gpu.fire(7);
      assertThat(ordered.join()).isNotNull();

      // The caller may destroy its event on the next line.
      pair.a().put(source, TransferOptions.after(DeviceOrder.event(8))).subscribe().dispose();
      assertThat(gpu.fenceClosers).contains(Thread.currentThread());
    }
  }

  @Test
  void closingAStreamFailsItsOrderedPutThoughASendEndsTheStreamFirst() {
    try (Pair pair = connect(builder -> builder.transport(ModelGpu.MAPPED));
        Tensor source = Numbered.tensor(pair.a(), 1, 100, GPU)) {
      TensorStream stream = pair.a().stream(1, "s");
      CompletableFuture<Void> received =
          pair.b().stream(0, "s").receive().doOnNext(Tensor::close).then().toFuture();
      stream.put(source).block();
      Sinks.Empty<Tensor> elements = Sinks.empty();
      stream.send(elements.asMono().flux()).subscribe(null, _ -> {});
      CompletableFuture<Completion> ordered =
          stream.put(source, TransferOptions.after(DeviceOrder.event(7))).toFuture();

      // On the loop, so that the put is revoked before the send's end has run.
      pair.a()
          .snapshot()
          .doOnNext(_ -> {
            elements.tryEmitEmpty().orThrow();
            stream.close();
          })
          .block();

      assertThat(ordered)
          .failsWithin(Duration.ofSeconds(10))
          .withThrowableOfType(ExecutionException.class)
          .withMessageContaining("closed without an end");
      assertThat(received)
          .failsWithin(Duration.ofSeconds(10))
          .withThrowableOfType(ExecutionException.class)
          .withMessageContaining("closed without an end");
    }
  }

  /// Starts a put, and returns when both sides have posted it and the device is stuck.
  private CompletableFuture<Completion> post(
      TensorSink sender, Tensor source, TransferOptions options) {
    gpu.nccl().stall(true);
    int before = gpu.nccl().operations();
    CompletableFuture<Completion> put = sender.put(source, options).toFuture();
    Pair.await(() -> gpu.nccl().operations() == before + 2, () -> "not posted");
    return put;
  }

  private Pair connect(Consumer<RelayBuilder> configure) {
    return Pair.connect(
        builder -> configure.accept(builder.backend(gpu).connectTimeout(Meeting.LIMIT)));
  }
}
