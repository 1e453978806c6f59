package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.benchmarks.harness.Usage;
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
import java.util.SplittableRandom;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;

/// One rank's process. It does what the coordinator writes to it, and answers in [Line]s.
public final class Worker {
  static final String JOIN = "join";
  static final String SEND = "send";
  static final String GROUP = "group";
  static final String MEASURE = "measure";
  static final String FINISH = "finish";
  static final Duration JOIN_LIMIT = Duration.ofSeconds(60);

  private static final long STREAM_BUDGET = 8 << 20;
  private static final long RECEIVE_BUDGET = 32 << 20;

  /// Smaller than a drill of keyed puts.
  private static final int RETRY_WINDOW = 16;

  private final BlockingQueue<List<String>> commands = new LinkedBlockingQueue<>();
  private final MemorySegment scratch = Arena.global().allocate(Operation.ROUND_BYTES, Long.BYTES);
  private final MemorySegment outsidePool =
      Arena.global().allocate(Operation.ROUND_BYTES, Long.BYTES);
  private final Plan plan;
  private final String rendezvous;
  private final Path sharedMemory;
  private final Adapter adapter;
  private long outsidePoolOnGpu;

  private Worker(String[] args, Adapter adapter) {
    this.rendezvous = args[0];
    this.sharedMemory = Path.of(args[1]);
    this.plan = Plan.fromArguments(List.of(args).subList(2, args.length));
    this.adapter = adapter;
  }

  /// Takes the rendezvous address, the folder for shared memory, and the plan.
  public static void main(String[] args) throws InterruptedException {
    run(args, Adapter.NONE);
  }

  static void run(String[] args, Adapter adapter) throws InterruptedException {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      System.getLogger(thread.getName()).log(System.Logger.Level.ERROR, "The worker failed", error);
      Runtime.getRuntime().halt(1);
    });
    Worker worker = new Worker(args, adapter);
    Thread.ofPlatform().name("soak-commands").daemon().start(worker::listen);
    for (boolean again = true; again; ) {
      try (Relay relay = adapter.adapt(worker.join())) {
        again = worker.work(relay);
      }
    }
    System.exit(0);
  }

  /// Only the coordinator holds the other end of this pipe, so it closes however that dies.
  private void listen() {
    new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII))
        .lines()
        .forEach(line -> accept(List.of(line.split(" ", -1))));
    Runtime.getRuntime().halt(1);
  }

  private void accept(List<String> command) {
    if (!command.getFirst().equals(GROUP)) {
      commands.add(command);
      return;
    }
    int[] numbers = command.stream().skip(1).mapToInt(Integer::parseInt).toArray();
    Member member = new Member(plan, rendezvous, sharedMemory, adapter);
    Thread.ofPlatform()
        .name("soak-member")
        .start(() -> member.run(numbers[0], numbers[1], numbers[2]));
  }

  private Relay join() throws InterruptedException {
    RelayBuilder builder =
        Relay.builder()
            .rendezvous(rendezvous)
            .hostStore(false)
            .worldSize(plan.ranks())
            .transport(plan.transport())
            .device(plan.device())
            .sharedMemoryDirectory(sharedMemory)
            .receiveBudget(STREAM_BUDGET, RECEIVE_BUDGET)
            .retryWindow(RETRY_WINDOW)
            .connectTimeout(JOIN_LIMIT)
            .timeout(plan.timeout());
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
      outsidePoolOnGpu =
          outsidePoolOnGpu != 0 ? outsidePoolOnGpu : gpu.allocate(Operation.ROUND_BYTES);
    }
    Line.WARM.say("");
    return requireNonNull(builder.rank(Integer.parseInt(commands.take().get(1))).connect().block());
  }

  /// Returns whether it has closed the relay in a drill, and is to join again.
  private boolean work(Relay relay) throws InterruptedException {
    Shape shape = Shape.of(Operation.ROUND_BYTES);
    try (Checker checker = new Checker(relay, plan);
        Tensor pooled = relay.allocate(DType.UINT8, shape);
        // Memory from outside the pool is written into grants, or staged in chunks.
        Tensor foreign =
            plan.device().isGpu()
                ? relay.wrap(outsidePoolOnGpu, DType.UINT8, shape, () -> {})
                : Tensor.wrap(outsidePool, DType.UINT8, shape)) {
      checker.start();
      Line.JOINED.say("");
      SplittableRandom random = new SplittableRandom(plan.seed() - relay.rank());
      while (true) {
        List<String> command = commands.take();
        switch (command.getFirst()) {
          case SEND -> {
            Order order = Order.parse(command.subList(1, command.size()));
            Tensor arena = random.nextInt(4) == 0 ? foreign : pooled;
            String outcomes = new Sender(relay, plan, arena, scratch).run(order);
            Activity.report();
            Line.SENT.say(order.firstId() + " " + outcomes);
            if (order.drill() == Drill.RELAY_CLOSE) {
              return true;
            }
          }
          case MEASURE -> {
            awaitIdle(relay);
            Activity.report();
            Line.MEASURED.say(Usage.measure(plan.device()).toLine());
          }
          default -> {
            return false;
          }
        }
      }
    }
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
      // For the handles that were dropped on purpose. Any other that this finds is in the log.
      System.gc();
      LockSupport.parkNanos(10_000_000);
    }
  }
}
