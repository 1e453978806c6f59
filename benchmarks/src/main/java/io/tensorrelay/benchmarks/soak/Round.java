package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.benchmarks.soak.Operation.Fate;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.tensor.Tensor;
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

  /// One in so many operations may go to the Python rank, which is slower.
  private static final int PYTHON_SHARE = 4;

  private final Sender sender;
  private final Relay relay;
  private final Order order;
  private final SplittableRandom random;
  private final List<Flight> flights = new ArrayList<>();
  private final Map<StreamName, TensorStream> streams = new HashMap<>();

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
        flight.operation.fill(sender.scratch(), used);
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
              ? TransferOptions.within(Operation.tightTimeout(random))
              : TransferOptions.DEFAULT;
      (operation.way() == Way.PREPARED ? Activity.PREPARED_PUTS : Activity.PUTS).count();
      try (Tensor source = sender.source(operation, offset)) {
        switch (operation.way()) {
          case DEFAULT -> subscription.update(follow(relay.to(peer).put(source, options)));
          case FETCHED, LANDED, BORROWED, POLLED ->
              subscription.update(follow(stream().put(source, options)));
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
      int elements = (order.firstId() / 8 + peer) % 2 == 0 ? StreamName.ANY : StreamName.CUT;
      return streams.computeIfAbsent(
          new StreamName(operation.way(), order.firstId(), peer, elements),
          name -> relay.stream(peer, name.toString()));
    }

    private Disposable follow(Mono<Completion> transfer) {
      boolean dropped = operation.fate() == Fate.DROP;
      return transfer.subscribe(
          _ -> outcome.complete(dropped ? Outcome.COMPLETED : Outcome.CONFIRMED),
          error ->
              outcome.complete(
                  Outcome.ofError(operation, error, dropped || subscription.isDisposed())));
    }

    void cancel() {
      if (operation.fate() == Fate.CANCEL) {
        Activity.PUT_CANCELS.count();
        subscription.dispose();
        if (endsAtOnce()) {
          outcome.complete(Outcome.CANCELLED);
        }
      }
    }
  }

  Round(Sender sender, Order order) {
    this.sender = sender;
    this.relay = sender.relay();
    this.order = order;
    this.random = new SplittableRandom(sender.plan().seed() ^ order.firstId());
  }

  /// Sends to random peers, waits for every operation, and returns their outcomes.
  String run() throws InterruptedException {
    Plan plan = sender.plan();
    int count = order.count();
    List<Integer> javaPeers = order.javaPeers();
    for (Operation operation : order.operations(plan)) {
      // The Python peer takes no prepared puts.
      boolean anyPeer = operation.way() != Way.PREPARED && random.nextInt(PYTHON_SHARE) == 0;
      List<Integer> peers = anyPeer ? order.peers() : javaPeers;
      flights.add(new Flight(operation, peers.get(random.nextInt(peers.size()))));
    }
    List<Wave> waves = new ArrayList<>();
    for (int from = 0; from < count; from += WAVE) {
      waves.add(layOut(flights.subList(from, Math.min(count, from + WAVE))));
    }
    sender.upload(0, used);
    sender.scratch().asSlice(0, used).fill(Sender.POISON);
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
    flights.forEach(flight ->
        outcomes.append(flight.outcome.getNow(Outcome.HUNG).letter()).append(flight.peer));
    flights.forEach(flight -> flight.subscription.dispose());
    streams.forEach(this::end);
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
    Operation.dawdle(random);
    wave.expiring().members.forEach(Flight::cancel);
    wave.cancelled().members.forEach(Flight::cancel);
    for (Zone zone = ended.poll(); zone != null; zone = ended.poll()) {
      close(zone);
    }
  }

  private void close(Zone zone) {
    openZones--;
    if (zone.doomed) {
      sender.upload(zone.start, zone.bytes);
      Activity.OVERWRITES.count(zone.members.size());
    }
  }

  private void end(StreamName name, TensorStream stream) {
    if (name.elements() == StreamName.ANY) {
      Volley.end(stream);
    } else if (random.nextBoolean()) {
      stream.cancel("the round is over");
    } else {
      relay.cleanup(stream.name());
    }
  }
}
