package io.tensorrelay.benchmarks.peers;

import io.aeron.Aeron;
import io.aeron.CommonContext;
import io.aeron.ExclusivePublication;
import io.aeron.Publication;
import io.aeron.RethrowingErrorHandler;
import io.aeron.driver.MediaDriver;
import io.aeron.driver.ThreadingMode;
import io.aeron.logbuffer.FragmentHandler;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicInteger;
import org.agrona.DirectBuffer;
import org.agrona.concurrent.UnsafeBuffer;

/// Aeron IPC: exclusive publications, busy polling, and a media driver that the sender invokes, so
/// that it takes no core of its own. The receiver copies fragments straight into a tensor's memory,
/// and acknowledges once for each poll.
@SuppressWarnings("ThreadPriorityCheck") // Yielding is part of busy polling.
public final class AeronPeer {
  private static final String CHANNEL = "aeron:ipc?term-length=1m|mtu=65504";
  private static final int DATA = 1;
  private static final int ACKS = 2;
  private static final int FRAGMENTS_PER_POLL = 16;

  private final Plan plan;
  private final Runnable duty;
  private final ExclusivePublication out;
  private final io.aeron.Subscription in;
  private final UnsafeBuffer count = new UnsafeBuffer(ByteBuffer.allocateDirect(Long.BYTES));
  private final MemorySegment memory;
  private final UnsafeBuffer buffer;
  private final long[] starts = new long[Plan.MAX_WINDOW + 1];
  private long completed;
  private int filled;
  private int turns;
  private boolean ended;

  private AeronPeer(Plan plan, Aeron aeron, int rank, Runnable duty) {
    this.plan = plan;
    this.duty = duty;
    this.in = aeron.addSubscription(CHANNEL, rank == Plan.SENDER ? ACKS : DATA);
    this.out = aeron.addExclusivePublication(CHANNEL, rank == Plan.SENDER ? DATA : ACKS);
    this.memory = Arena.ofAuto().allocate(plan.bytes(), 64);
    this.buffer = new UnsafeBuffer(memory.asByteBuffer());
    while (!in.isConnected() || !out.isConnected()) {
      duty.run();
      Thread.yield();
    }
  }

  /// Takes the rank and the session's folder.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    Path folder = Path.of(args[1]);
    AtomicInteger trials = new AtomicInteger();
    // A driver for each trial: one that nobody invokes would lose its clients.
    Worker.serve(
        rank, () -> plan -> run(rank, plan, folder.resolve("" + trials.getAndIncrement())));
  }

  private static String run(int rank, Plan plan, Path note)
      throws IOException, InterruptedException {
    String directory =
        CommonContext.getAeronDirectoryName()
            + "-"
            + note.getName(note.getNameCount() - 2)
            + "-"
            + note.getFileName();
    Aeron.Context client =
        new Aeron.Context().aeronDirectoryName(directory).preTouchMappedMemory(true);
    // By default Aeron logs what a handler throws, and goes on past wrong data.
    client.subscriberErrorHandler(RethrowingErrorHandler.INSTANCE);
    if (rank == Plan.RECEIVER) {
      var _ = Worker.await(note);
      try (Aeron aeron = Aeron.connect(client)) {
        new AeronPeer(plan, aeron, rank, () -> {}).receive();
        return "";
      }
    }
    MediaDriver.Context settings =
        new MediaDriver.Context()
            .aeronDirectoryName(directory)
            .threadingMode(ThreadingMode.INVOKER)
            .termBufferSparseFile(false)
            .dirDeleteOnShutdown(true);
    try (MediaDriver driver = MediaDriver.launch(settings);
        Aeron aeron = connect(client, driver)) {
      Worker.publish(note, 0);
      return new AeronPeer(
              plan,
              aeron,
              rank,
              () -> {
                driver.sharedAgentInvoker().invoke();
                aeron.conductorAgentInvoker().invoke();
              })
          .send();
    }
  }

  private static Aeron connect(Aeron.Context client, MediaDriver driver) {
    driver.sharedAgentInvoker().invoke();
    return Aeron.connect(
        client.useConductorAgentInvoker(true).driverAgentInvoker(driver.sharedAgentInvoker()));
  }

  private String send() {
    Recorder recorder = new Recorder(plan);
    FragmentHandler onAck =
        (ack, offset, _, _) -> {
          long now = System.nanoTime();
          for (long upTo = ack.getLong(offset); completed < upTo; completed++) {
            recorder.completed(starts[(int) (completed % starts.length)], now);
          }
        };
    int window = plan.window();
    int piece = out.maxMessageLength();
    for (long sent = 0; !recorder.isDone() || completed < sent; ) {
      if (sent - completed < window && !recorder.isDone()) {
        // An offer copies, so one source serves the whole window.
        Payload.stamp(memory, Payload.key(plan, 0, sent, false));
        starts[(int) (sent++ % starts.length)] = System.nanoTime();
        for (int at = 0; at < buffer.capacity(); at += piece) {
          offer(buffer, at, Math.min(piece, buffer.capacity() - at));
        }
      } else {
        idle();
      }
      in.poll(onAck, FRAGMENTS_PER_POLL);
    }
    offer(buffer, 0, 0);
    while (out.isConnected()) {
      duty.run();
      Thread.yield();
    }
    return recorder.report();
  }

  private void receive() {
    FragmentHandler onData =
        (data, offset, length, _) -> {
          ended = length == 0;
          buffer.putBytes(filled, data, offset, length);
          filled += length;
          if (filled == buffer.capacity()) {
            filled = 0;
            Payload.checkStamp(memory, Payload.key(plan, 0, completed++, false));
          }
        };
    for (long acknowledged = 0; !ended; ) {
      if (in.poll(onData, FRAGMENTS_PER_POLL) == 0) {
        idle();
      } else if (acknowledged < completed) {
        acknowledged = completed;
        count.putLong(0, completed);
        offer(count, 0, Long.BYTES);
      }
    }
  }

  private void offer(DirectBuffer source, int offset, int length) {
    for (long status; (status = out.offer(source, offset, length)) < 0; ) {
      if (status == Publication.CLOSED || status == Publication.MAX_POSITION_EXCEEDED) {
        throw new IllegalStateException(Publication.errorString(status));
      }
      duty.run();
      idle();
    }
  }

  /// Spins, and now and then yields, since both processes may be on one core.
  private void idle() {
    Thread.onSpinWait();
    if (++turns % 4096 == 0) {
      duty.run();
      if (!out.isConnected()) {
        throw new IllegalStateException("the other side has left");
      }
      Thread.yield();
    }
  }
}
