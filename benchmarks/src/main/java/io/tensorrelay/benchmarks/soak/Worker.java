package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.ServiceLoader;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;
import java.util.function.UnaryOperator;

/// One rank's process. It does what the coordinator writes to it, and answers in [Line]s.
public final class Worker {
  static final String JOIN = "join";
  static final String SEND = "send";
  static final String MEASURE = "measure";
  static final String FINISH = "finish";
  static final Duration JOIN_LIMIT = Duration.ofSeconds(60);

  private static final long RECEIVE_BUDGET = 32 << 20;

  private final BlockingQueue<List<String>> commands = new LinkedBlockingQueue<>();
  private final MemorySegment scratch = Arena.global().allocate(Operation.ROUND_BYTES, Long.BYTES);
  private final Plan plan;

  private Worker(Plan plan) {
    this.plan = plan;
  }

  /// Takes the rendezvous address, the folder for shared memory, and the plan.
  public static void main(String[] args) throws InterruptedException {
    run(args, relay -> relay);
  }

  /// As `main`, with the relay that `adapter` makes of the real one.
  static void run(String[] args, UnaryOperator<Relay> adapter) throws InterruptedException {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      System.getLogger(thread.getName()).log(System.Logger.Level.ERROR, "The worker failed", error);
      Runtime.getRuntime().halt(1);
    });
    Worker worker = new Worker(Plan.fromArguments(List.of(args).subList(2, args.length)));
    Thread.ofPlatform().name("soak-commands").daemon().start(worker::listen);
    try (Relay relay = adapter.apply(worker.join(args[0], Path.of(args[1])))) {
      worker.work(relay);
    }
    System.exit(0);
  }

  /// Only the coordinator holds the other end of this pipe, so it closes however that dies.
  private void listen() {
    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII))
        .lines()
        .forEach(line -> commands.add(List.of(line.split(" ", -1))));
    Runtime.getRuntime().halt(1);
  }

  private Relay join(String rendezvous, Path sharedMemory) throws InterruptedException {
    RelayBuilder builder =
        Relay.builder()
            .rendezvous(rendezvous)
            .hostStore(false)
            .worldSize(Plan.RANKS)
            .transport(plan.transport())
            .device(plan.device())
            .sharedMemoryDirectory(sharedMemory)
            .receiveBudget(RECEIVE_BUDGET, RECEIVE_BUDGET)
            .connectTimeout(JOIN_LIMIT)
            // Longer than the patience, so that no deadline hides a hang.
            .timeout(plan.patience().multipliedBy(10));
    if (!plan.ncclLibrary().isEmpty()) {
      builder.option(RelayBuilder.NCCL_LIBRARY, plan.ncclLibrary());
    }
    if (plan.device().isGpu()) {
      // A spare does this while it waits, which shortens each restart.
      var gpu =
          ServiceLoader.load(Backend.class)
              .findFirst()
              .orElseThrow()
              .open(plan.device().index(), Map.of());
      gpu.free(gpu.allocate(1));
    }
    Line.WARM.say("");
    return requireNonNull(builder.rank(Integer.parseInt(commands.take().get(1))).connect().block());
  }

  private void work(Relay relay) throws InterruptedException {
    Shape shape = Shape.of(Operation.ROUND_BYTES);
    try (Checker checker = new Checker(relay, plan);
        Tensor pooled = relay.allocate(DType.UINT8, shape);
        // Memory from outside the pool is staged in chunks.
        Tensor foreign =
            plan.device().isGpu()
                ? pooled.retain()
                : Tensor.wrap(
                    Arena.global().allocate(Operation.ROUND_BYTES, Long.BYTES),
                    DType.UINT8,
                    shape)) {
      checker.start();
      Line.JOINED.say("");
      for (int turn = 0; ; turn++) {
        List<String> command = commands.take();
        switch (command.getFirst()) {
          case SEND -> send(relay, turn % 4 == 3 ? foreign : pooled, command);
          case MEASURE -> {
            awaitIdle(relay);
            Line.MEASURED.say(Usage.measure(plan.device()).toLine());
          }
          default -> {
            return;
          }
        }
      }
    }
  }

  private void send(Relay relay, Tensor arena, List<String> command) throws InterruptedException {
    List<Integer> numbers = command.stream().skip(1).map(Integer::valueOf).toList();
    Round round = new Round(relay, plan, arena, scratch, numbers.get(0));
    Line.SENT.say(
        numbers.get(0) + " " + round.run(numbers.get(1), numbers.subList(2, numbers.size())));
  }

  /// With no round under way, the relay holds the two arenas and nothing else.
  private void awaitIdle(Relay relay) {
    RelayStats idle = new RelayStats(0, 0, 0, 0, 0, 2L * Operation.ROUND_BYTES);
    long deadlineNs = System.nanoTime() + plan.patience().toNanos();
    for (RelayStats stats = relay.stats().block();
        !idle.equals(stats);
        stats = relay.stats().block()) {
      if (System.nanoTime() - deadlineNs > 0) {
        Line.LEAKED.say("it holds " + stats + ", not " + idle);
        return;
      }
      LockSupport.parkNanos(1_000_000);
    }
  }
}
