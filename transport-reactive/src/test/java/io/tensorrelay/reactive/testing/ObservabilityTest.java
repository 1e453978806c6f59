package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.RelaySnapshot.Kind;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.metrics.RelayMeters;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.Supplier;
import jdk.jfr.Recording;
import jdk.jfr.consumer.RecordingFile;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;
import reactor.test.scheduler.VirtualTimeScheduler;
import reactor.util.context.Context;

class ObservabilityTest {
  private final VirtualTimeScheduler time = VirtualTimeScheduler.getOrSet();
  private final TestRelays relays = TestRelays.of(2, (builder, _) -> builder.credits(1));
  private final Relay sender = relays.rank(0);
  private final Relay receiver = relays.rank(1);
  private final Tensor tensor = sender.allocate(DType.INT32, Shape.of(3));

  @AfterEach
  void close() {
    try (relays) {
      tensor.close();
    } finally {
      VirtualTimeScheduler.reset();
    }
  }

  @Test
  void metersCountEveryOutcomeByPeerAndTransport() {
    MeterRegistry registry = new SimpleMeterRegistry();
    try (RelayMeters _ = RelayMeters.bind(sender, registry);
        RelayMeters _ = RelayMeters.bind(receiver, registry)) {
      sender.put(tensor).subscribe().dispose();
      StepVerifier.create(sender.put(tensor, TransferOptions.within(Duration.ofSeconds(1))))
          .then(() -> time.advanceTimeBy(Duration.ofSeconds(1)))
          .verifyError(RelayTimeoutException.class);
      Disposable receiving = receiver.receive().subscribe(Tensor::close);
      relays.pause(1);
      var both = Mono.when(sender.put(tensor), sender.put(tensor)).toFuture();
      assertThat(
              registry
                  .get("tensorrelay.credits.used")
                  .tags("rank", "0", "peer", "1")
                  .gauge()
                  .value())
          .isEqualTo(1);
      time.advanceTimeBy(Duration.ofSeconds(2));
      relays.resume(1);
      assertThat(both).isCompleted();
      receiving.dispose();

      String[] sent = {
        "peer", "1", "transport", sender.transport(1, Device.cpu()).name(), "direction", "sent"
      };
      assertThat(
              registry.get("tensorrelay.transfers").tags(sent).timer().totalTime(TimeUnit.SECONDS))
          .isEqualTo(4);
      assertThat(registry.get("tensorrelay.credits.wait").timer().totalTime(TimeUnit.SECONDS))
          .isEqualTo(2);
      assertThat(
              registry
                  .get("tensorrelay.transferred")
                  .tags("direction", "received", "peer", "0")
                  .counter()
                  .count())
          .isEqualTo(24);
      assertThat(registry.get("tensorrelay.cancellations").tags(sent).counter().count())
          .isEqualTo(1);
      assertThat(
              registry
                  .get("tensorrelay.errors")
                  .tags(sent)
                  .tag("error", "RelayTimeoutException")
                  .counter()
                  .count())
          .isEqualTo(1);
      assertThat(registry.get("tensorrelay.pool.used").tag("rank", "0").gauge().value())
          .isEqualTo(12);
      assertThat(registry.get("tensorrelay.pool.size").tag("rank", "0").gauge().value())
          .isEqualTo(2 << 20);
    }
    assertThat(registry.getMeters()).isEmpty();
  }

  @Test
  void aReceiverCountsWhatItRefusesAsErrorsAndWhatIsWithdrawnAsCancelled() {
    MeterRegistry registry = new SimpleMeterRegistry();
    try (RelayMeters _ = RelayMeters.bind(receiver, registry)) {
      List<Offer> offers = new ArrayList<>();
      Disposable watching = receiver.offers().subscribe(offers::add);
      sender.put(tensor).subscribe().dispose();
      StepVerifier.create(sender.put(tensor))
          .then(() -> receiver.reject(offers.getLast(), "no room"))
          .verifyError(RejectedException.class);
      watching.dispose();

      assertThat(offers).hasSize(2);
      assertThat(registry.get("tensorrelay.cancellations").counter().count()).isEqualTo(1);
      assertThat(
              registry
                  .get("tensorrelay.errors")
                  .tags("direction", "received", "error", "RejectedException")
                  .counter()
                  .count())
          .isEqualTo(1);
    }
  }

  @Test
  void offersThatAreLostWithTheirPeerAreErrors() {
    MeterRegistry registry = new SimpleMeterRegistry();
    try (RelayMeters _ = RelayMeters.bind(receiver, registry)) {
      receiver.stream(0, "request").offers().onErrorComplete().subscribe();
      sender.stream(1, "request").put(tensor).onErrorComplete().subscribe();
      sender.prepare(tensor).block();
      relays.kill(0);

      assertThat(
              registry
                  .get("tensorrelay.errors")
                  .tag("error", "PeerLostException")
                  .counter()
                  .count())
          .isEqualTo(2);
    }
  }

  @Test
  void theFlightRecorderGetsTransfersOnlyWhenAskedTo(@TempDir Path folder) throws IOException {
    Disposable receiving = receiver.receive().subscribe(Tensor::close);
    try (Recording recording = new Recording()) {
      recording.start();
      sender.put(tensor).block();
      recording.enable("io.tensorrelay.Transfer");
      sender.put(tensor).block();
      recording.dump(folder.resolve("events.jfr"));
    }
    receiving.dispose();
    assertThat(RecordingFile.readAllEvents(folder.resolve("events.jfr")))
        .filteredOn(event -> event.getEventType().getName().equals("io.tensorrelay.Transfer"))
        .map(event ->
            List.of(
                    event.getInt("rank"),
                    event.getBoolean("sent"),
                    event.getLong("bytes"),
                    event.getString("outcome"))
                .toString())
        .containsExactlyInAnyOrder("[0, true, 12, completed]", "[1, false, 12, completed]");
  }

  @Test
  void aSnapshotSaysWhatWaitsForWhatAndSinceWhen() {
    TensorStream stream = sender.stream(1, "request");
    time.advanceTimeBy(Duration.ofSeconds(3));
    Disposable putting = sender.put(tensor).subscribe();
    time.advanceTimeBy(Duration.ofSeconds(2));
    PutOperation prepared = sender.prepare(1, tensor, "later", TransferOptions.DEFAULT).block();

    List<RelaySnapshot.Entry> entries = sender.snapshot().block().entries();
    assertThat(entries)
        .map(entry -> entry.toString().substring(entry.toString().indexOf(' ') + 1))
        .containsExactly(
            "STREAM with rank 1 on 'request': rank 1 has not taken it up",
            "PUT with rank 1 of int32[3]: rank 1 has not subscribed",
            "PUT with rank 1 on 'later' of int32[3]: rank 1 has not fetched or rejected the offer");
    assertThat(Duration.between(entries.getFirst().since(), entries.getLast().since()))
        .hasSeconds(5);

    try (Tensor slot = receiver.allocate(DType.INT32, Shape.of(3));
        Lease _ = Tensors.lease(slot, true)) {
      Disposable getting = receiver.get(prepared.offer(), slot).subscribe();
      assertThat(receiver.snapshot().block().entries())
          .map(RelaySnapshot.Entry::kind)
          .containsExactlyInAnyOrder(Kind.STREAM, Kind.OFFER, Kind.GET);
      getting.dispose();
    }
    putting.dispose();
    prepared.close();
    stream.cancel("done");
    assertThat(sender.snapshot().block().entries()).isEmpty();
  }

  @Test
  void aSnapshotShowsWhoWaitsOnTheDefaultStream() {
    Supplier<String> waits = () -> receiver.snapshot().block().toString();
    StepVerifier.create(receiver.receive(), 0)
        .then(() ->
            assertThat(waits.get())
                .endsWith("RECEIVE with rank 0: its subscriber has not requested more"))
        .thenRequest(1)
        .then(() ->
            assertThat(waits.get())
                .endsWith("RECEIVE with rank 0: nothing more has come from rank 0"))
        .thenCancel()
        .verify();
    assertThat(waits.get()).isEmpty();
  }

  @Test
  void aSnapshotDoesNotBlameThePeerForThisRanksBudget() {
    try (TestRelays tight = TestRelays.pair(builder -> builder.receiveBudget(12, 12));
        Tensor three = tight.rank(0).allocate(DType.INT32, Shape.of(3))) {
      List<Tensor> held = new ArrayList<>();
      Disposable receiving = tight.rank(1).receive().subscribe(held::add);
      Disposable putting = tight.rank(0).put(three).repeat(1).subscribe();
      String waits = tight.rank(1).snapshot().block().toString();
      putting.dispose();
      receiving.dispose();
      held.forEach(Tensor::close);
      assertThat(waits).contains("budget", "RECEIVE with rank 0: an offer has come");
    }
  }

  @Test
  void theSubscribersContextReachesHandlersPublishersAndOperators() {
    List<String> seen = new ArrayList<>();
    Function<String, Mono<Void>> look =
        where ->
            Mono.deferContextual(
                context -> Mono.fromRunnable(() -> seen.add(where + " " + context.get("user"))));
    Disposable serving =
        receiver
            .serving(
                stream ->
                    stream.receive().doOnNext(Tensor::close).concatMap(_ -> look.apply("handler")),
                10)
            .contextWrite(Context.of("user", "server"))
            .subscribe();
    TensorStream stream = sender.stream(1, "request");
    stream
        .send(look.apply("source").then(Mono.fromSupplier(tensor::retain)))
        .concatMap(_ -> look.apply("completion"))
        .contextWrite(Context.of("user", "client"))
        .blockLast();
    serving.dispose();
    stream.close();
    assertThat(seen)
        .containsExactlyInAnyOrder("source client", "handler server", "completion client");
    receiver.serve(_ -> Mono.empty()).dispose();
  }

  @Test
  void twoRelaysOfOneNameAndRankHaveSeparateMeters() {
    MeterRegistry registry = new SimpleMeterRegistry();
    try (TestRelays others = TestRelays.pair();
        RelayMeters _ = RelayMeters.bind(sender, registry)) {
      try (RelayMeters _ = RelayMeters.bind(others.rank(0), registry)) {
        assertThat(registry.get("tensorrelay.pool.used").gauges())
            .extracting(Gauge::value)
            .containsExactlyInAnyOrder(12.0, 0.0);
      }
      assertThat(registry.get("tensorrelay.pool.used").gauges())
          .extracting(Gauge::value)
          .containsExactly(12.0);
    }
  }
}
