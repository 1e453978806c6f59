package io.tensorrelay.benchmarks.calls;

import io.tensorrelay.benchmarks.harness.Costs;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import org.HdrHistogram.ConcurrentHistogram;
import org.HdrHistogram.Histogram;
import org.jspecify.annotations.Nullable;

/// The JVM's side of a trial, whatever carries its calls. It opens them all, checks each message,
/// and times it from the tick at which it was due. `calls_worker.py` is the other side.
final class Gateway implements Worker.Side {
  static final Duration TICK = Duration.ofMillis(20);

  /// A message starts with the numbers of its call and its tick.
  static final int STAMP_BYTES = 2 * Long.BYTES;

  /// For all calls to open before the first tick.
  private static final Duration LEAD = Duration.ofMillis(500);

  /// The kernel counts CPU time in steps of 10 ms.
  private static final int MIN_TICKS = 5;

  private static final ValueLayout.OfLong WORD =
      ValueLayout.JAVA_LONG_UNALIGNED.withOrder(ByteOrder.LITTLE_ENDIAN);

  /// A library's client.
  interface Client {
    /// Makes a call, and shows `replies` the bytes of one message after another.
    CompletableFuture<?> call(byte[] request, Consumer<MemorySegment> replies);
  }

  private final Client client;
  private final ProcessHandle worker;

  Gateway(Client client, ProcessHandle worker) {
    this.client = client;
    this.worker = worker;
  }

  /// Answers trials with a client that `connect` makes for the worker's port.
  static void serve(Path folder, IntFunction<Client> connect) {
    Worker.serve(
        Plan.SENDER,
        () ->
            new Gateway(
                connect.apply(Worker.await(folder.resolve("port"))),
                ProcessHandle.of(Worker.await(folder.resolve("pid"))).orElseThrow()));
  }

  @Override
  public String run(Plan plan) throws InterruptedException {
    // The warm-up has calls of its own, so that the timed ones inherit no backlog.
    var _ = round(plan, plan.warmup());
    Costs.settle();
    return round(plan, plan.duration());
  }

  private String round(Plan plan, Duration span) throws InterruptedException {
    long ticks = Math.max(MIN_TICKS, span.dividedBy(TICK));
    MemorySegment body = body((int) plan.bytes());
    Histogram lateness = new ConcurrentHistogram(TimeUnit.HOURS.toNanos(1), 3);
    // Python's monotonic clock is the same as this one.
    long startNs = System.nanoTime() + LEAD.toNanos();
    CompletableFuture<?>[] calls =
        IntStream.range(0, plan.streams())
            .mapToObj(number -> new Call(number, body, startNs, lateness).start(ticks))
            .toArray(CompletableFuture<?>[]::new);

    TimeUnit.NANOSECONDS.sleep(startNs - TICK.toNanos() / 2 - System.nanoTime());
    long jvmNs = cpuNs(ProcessHandle.current());
    long pythonNs = cpuNs(worker);
    CompletableFuture.allOf(calls).join();
    return "messages=%s p50=%s p99=%s jvm=%s python=%s"
        .formatted(
            lateness.getTotalCount(),
            lateness.getValueAtPercentile(50),
            lateness.getValueAtPercentile(99),
            cpuNs(ProcessHandle.current()) - jvmNs,
            cpuNs(worker) - pythonNs);
  }

  /// What follows the stamp.
  static MemorySegment body(int messageBytes) {
    byte[] body = new byte[messageBytes - STAMP_BYTES];
    for (int i = 0; i < body.length; i++) {
      body[i] = (byte) (1 + i % 251);
    }
    return MemorySegment.ofArray(body);
  }

  private static long cpuNs(ProcessHandle process) {
    return process.info().totalCpuDuration().orElseThrow().toNanos();
  }

  private final class Call {
    private final int number;
    private final MemorySegment body;
    private final long startNs;
    private final Histogram lateness;
    private long tick;
    private @Nullable String problem;

    Call(int number, MemorySegment body, long startNs, Histogram lateness) {
      this.number = number;
      this.body = body;
      this.startNs = startNs;
      this.lateness = lateness;
    }

    CompletableFuture<?> start(long ticks) {
      ByteBuffer request = ByteBuffer.allocate(5 * Long.BYTES).order(ByteOrder.LITTLE_ENDIAN);
      request
          .putLong(number)
          .putLong(startNs)
          .putLong(TICK.toNanos())
          .putLong(ticks)
          .putLong(body.byteSize());
      return client
          .call(request.array(), this::onMessage)
          .thenRun(() -> {
            if (problem != null || tick != ticks) {
              throw new IllegalStateException(
                  "call "
                      + number
                      + ": "
                      + Objects.requireNonNullElse(
                          problem, tick + " of " + ticks + " messages came"));
            }
          });
    }

    private void onMessage(MemorySegment message) {
      // A loop's timer may fire a little early.
      lateness.recordValue(Math.max(0, System.nanoTime() - startNs - tick * TICK.toNanos()));
      boolean right =
          message.byteSize() == STAMP_BYTES + body.byteSize()
              && message.get(WORD, 0) == number
              && message.get(WORD, Long.BYTES) == tick
              && message.asSlice(STAMP_BYTES).mismatch(body) < 0;
      if (!right && problem == null) {
        problem = "message " + tick + " is wrong";
      }
      tick++;
    }
  }
}
