package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.SteadyJvm;
import java.io.BufferedInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A [Worker] or the Python rank, as the coordinator sees it.
final class WorkerProcess {
  /// A line of output, or null once the process has exited.
  record Event(WorkerProcess from, @Nullable String line) {}

  enum State {
    STARTING,
    WARM,
    JOINING,
    IDLE,
    SENDING,
    /// Sending, after which it closes its relay and joins again.
    CLOSING,
    MEASURING,
    FINISHING,
    KILLED
  }

  /// Its place in a group, which goes on beside its state.
  enum Membership {
    NONE,
    MEETING,
    STEPPING
  }

  /// In a shorter run, the optimising compiler costs more than it saves.
  private static final int WORTH_OPTIMISING = 100_000;

  private final Process process;

  final boolean isPython;
  final DroppedHandles dropped = new DroppedHandles();

  State state = State.STARTING;
  Membership membership = Membership.NONE;
  int rank = -1;

  /// The size of the round that it is sending.
  int owed;

  /// The command that starts `main`, which runs a worker. `serial` tells it from every other.
  static ProcessBuilder java(Class<?> main, Plan plan, List<String> arguments, int serial) {
    ProcessBuilder builder =
        SteadyJvm.command(
            main,
            plan.operations() >= WORTH_OPTIMISING,
            Stream.concat(arguments.stream(), plan.toArguments().stream()).toList());
    Machine.shareGpu(builder, serial);
    return builder;
  }

  WorkerProcess(ProcessBuilder builder, boolean isPython, BlockingQueue<Event> events)
      throws IOException {
    this.isPython = isPython;
    this.process = builder.redirectErrorStream(true).start();
    Thread.ofPlatform().daemon().start(() -> read(events));
  }

  /// Passes on whole lines only, since a kill may cut the last one short.
  private void read(BlockingQueue<Event> events) {
    StringBuilder line = new StringBuilder();
    try (InputStream output = new BufferedInputStream(process.getInputStream())) {
      for (int next = output.read(); next >= 0; next = output.read()) {
        if (next == '\n') {
          events.add(new Event(this, line.toString()));
          line.setLength(0);
        } else {
          line.append((char) next);
        }
      }
    } catch (IOException e) {
      events.add(new Event(this, "its output broke off: " + e));
    }
    var _ = process.onExit().join();
    events.add(new Event(this, null));
  }

  void order(State next, String command) throws IOException {
    state = next;
    tell(command);
  }

  void tell(String command) throws IOException {
    process.getOutputStream().write((command + "\n").getBytes(StandardCharsets.US_ASCII));
    process.getOutputStream().flush();
  }

  /// Sends SIGKILL through the handle, which leaves what the process has written readable.
  void kill() {
    state = State.KILLED;
    process.toHandle().destroyForcibly();
  }

  int awaitExit() {
    return process.onExit().join().exitValue();
  }

  @Override
  public String toString() {
    return (rank < 0 ? "a spare process" : "rank " + rank) + (isPython ? " (Python)" : "");
  }
}
