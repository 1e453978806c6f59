package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.benchmarks.soak.Operation.Fate;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;

/// Sends a run of operations, all at once, from views of one arena that one copy fills.
///
/// They start in waves. The sources of a wave's doomed operations lie side by side, so that one
/// copy overwrites them as soon as they have been cancelled or have timed out.
final class Round {
  static final int WAVE = 64;
  static final int MAX_OPERATIONS = 512;
  static final String OFFER = "offer";

  private static final Duration NOTE_LIMIT = Duration.ofSeconds(10);

  private final Relay relay;
  private final Plan plan;
  private final Tensor arena;
  private final MemorySegment scratch;
  private final int firstId;
  private final SplittableRandom random;
  private final List<Flight> flights = new ArrayList<>();
  private final Map<String, TensorStream> streams = new HashMap<>();

  /// Zones whose operations have all ended.
  private final BlockingQueue<Zone> ended = new LinkedBlockingQueue<>();

  private int openZones;
  private long used;

  /// Operations whose sources lie side by side.
  private final class Zone {
    final List<Flight> members;
    final AtomicInteger pending;
    final long start = used;
    final long bytes;
    final boolean doomed;

    Zone(List<Flight> members, boolean doomed) {
      this.members = members;
      this.pending = new AtomicInteger(members.size());
      this.doomed = doomed;
      for (Flight flight : members) {
        flight.offset = used;
        flight.operation.fill(scratch, used);
        used += flight.operation.paddedBytes();
      }
      this.bytes = used - start;
      openZones += members.isEmpty() ? 0 : 1;
    }

    void launch() {
      for (Flight flight : members) {
        var _ = flight.outcome.thenRun(this::countDown);
        flight.launch();
      }
    }

    private void countDown() {
      if (pending.decrementAndGet() == 0) {
        ended.add(this);
      }
    }
  }

  private record Wave(Zone kept, Zone expiring, Zone cancelled) {}

  private final class Flight {
    final Operation operation;
    final int peer;
    final CompletableFuture<Outcome> outcome = new CompletableFuture<>();
    final Disposable.Swap subscription = Disposables.swap();
    long offset;

    Flight(Operation operation, int peer) {
      this.operation = operation;
      this.peer = peer;
    }

    /// Whether its source is free as soon as `cancel` returns. A prepared put must signal first.
    boolean endsAtOnce() {
      return operation.fate() == Fate.CANCEL && operation.way() != Way.PREPARED;
    }

    void launch() {
      TransferOptions options =
          operation.fate() == Fate.EXPIRE
              ? TransferOptions.within(
                  Duration.ofNanos(Operation.spread(random, 20_000, 5_000_000)))
              : TransferOptions.DEFAULT;
      try (Tensor source = arena.view(DType.UINT8, Shape.of(operation.bytes()), offset)) {
        source.named(Integer.toString(operation.id()));
        switch (operation.way()) {
          case DEFAULT -> subscription.update(follow(relay.to(peer).put(source, options)));
          case FETCHED, LANDED -> subscription.update(follow(stream().put(source, options)));
          case PREPARED -> {
            TensorStream notes = stream();
            var _ =
                follow(
                    relay.prepare(peer, source, "", options).flatMap(put -> announce(put, notes)));
          }
        }
      }
    }

    private Mono<Completion> announce(PutOperation put, TensorStream notes) {
      subscription.update(put::close);
      var _ =
          notes
              .put(
                  Message.of().with(OFFER, put.offer().toJson()),
                  TransferOptions.within(NOTE_LIMIT))
              .subscribe(null, _ -> put.close());
      return put.completion();
    }

    private TensorStream stream() {
      String name = operation.way() + " " + firstId + " to " + peer;
      return streams.computeIfAbsent(name, _ -> relay.stream(peer, name));
    }

    private Disposable follow(Mono<Completion> transfer) {
      boolean mustShow = peer == Plan.SURVIVOR && operation.fate() != Fate.DROP;
      return transfer.subscribe(
          _ -> outcome.complete(mustShow ? Outcome.CONFIRMED : Outcome.COMPLETED),
          error -> outcome.complete(outcomeOf(error)));
    }

    private Outcome outcomeOf(Throwable error) {
      if (!(error instanceof RelayException failure)) {
        Line.WRONG.say("put " + operation.id() + " failed with " + error);
        return Outcome.FAILED;
      }
      boolean lost = failure instanceof PeerLostException;
      if (!lost && (subscription.isDisposed() || operation.fate() == Fate.DROP)) {
        return Outcome.CANCELLED;
      }
      if (failure instanceof RelayTimeoutException) {
        return failure.mayHaveArrived() ? Outcome.TIMED_OUT : Outcome.TIMED_OUT_UNSENT;
      }
      return failure.mayHaveArrived() ? Outcome.FAILED : Outcome.FAILED_UNSENT;
    }

    void cancel() {
      if (operation.fate() == Fate.CANCEL) {
        subscription.dispose();
        if (endsAtOnce()) {
          outcome.complete(Outcome.CANCELLED);
        }
      }
    }
  }

  /// `scratch` is host memory of the arena's size.
  Round(Relay relay, Plan plan, Tensor arena, MemorySegment scratch, int firstId) {
    this.relay = relay;
    this.plan = plan;
    this.arena = arena;
    this.scratch = scratch;
    this.firstId = firstId;
    this.random = new SplittableRandom(plan.seed() ^ firstId);
  }

  /// Sends to random ones of `peers`, waits for every operation, and returns their outcomes.
  String run(int count, List<Integer> peers) throws InterruptedException {
    for (int id = firstId; id < firstId + count; id++) {
      flights.add(new Flight(Operation.of(plan, id), peers.get(random.nextInt(peers.size()))));
    }
    List<Wave> waves = new ArrayList<>();
    for (int from = 0; from < count; from += WAVE) {
      waves.add(layOut(flights.subList(from, Math.min(count, from + WAVE))));
    }
    upload(0, used);
    scratch.asSlice(0, used).fill((byte) 0xEE);
    waves.forEach(this::launch);
    long deadlineNs = System.nanoTime() + plan.patience().toNanos();
    while (openZones > 0) {
      Zone zone = ended.poll(deadlineNs - System.nanoTime(), TimeUnit.NANOSECONDS);
      if (zone == null) {
        break;
      }
      close(zone);
    }
    StringBuilder outcomes = new StringBuilder();
    flights.forEach(flight -> outcomes.append(flight.outcome.getNow(Outcome.HUNG).letter()));
    flights.forEach(flight -> flight.subscription.dispose());
    streams.values().forEach(this::end);
    return outcomes.toString();
  }

  private Wave layOut(List<Flight> wave) {
    List<Flight> kept = new ArrayList<>();
    List<Flight> expiring = new ArrayList<>();
    List<Flight> cancelled = new ArrayList<>();
    for (Flight flight : wave) {
      Fate fate = flight.operation.fate();
      (fate == Fate.KEEP || fate == Fate.DROP ? kept : flight.endsAtOnce() ? cancelled : expiring)
          .add(flight);
    }
    return new Wave(new Zone(kept, false), new Zone(expiring, true), new Zone(cancelled, true));
  }

  private void launch(Wave wave) {
    wave.kept().launch();
    wave.expiring().launch();
    wave.cancelled().launch();
    if (random.nextBoolean()) {
      // Lets the cancels meet transfers at every stage.
      LockSupport.parkNanos(Operation.spread(random, 1_000, 2_000_000));
    }
    wave.expiring().members.forEach(Flight::cancel);
    wave.cancelled().members.forEach(Flight::cancel);
    for (Zone zone = ended.poll(); zone != null; zone = ended.poll()) {
      close(zone);
    }
  }

  private void close(Zone zone) {
    openZones--;
    if (zone.doomed) {
      upload(zone.start, zone.bytes);
    }
  }

  private void upload(long offset, long bytes) {
    try (Tensor part = arena.view(DType.UINT8, Shape.of(bytes), offset)) {
      part.copyFrom(scratch.asSlice(offset, bytes));
    }
  }

  private void end(TensorStream stream) {
    switch (random.nextInt(4)) {
      case 0 -> stream.cancel("the round is over");
      case 1 -> relay.cleanup(stream.name());
      default -> stream.close();
    }
  }
}
