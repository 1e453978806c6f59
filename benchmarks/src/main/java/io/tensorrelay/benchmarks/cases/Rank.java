package io.tensorrelay.benchmarks.cases;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/// One of TensorRelay's processes. It keeps its relay from trial to trial where it can.
public final class Rank implements Worker.Side {
  /// The relay's default receive budget for a stream.
  private static final long STREAM_BUDGET = 1L << 30;

  private final int rank;
  private final Subject subject;
  private final @Nullable StoreServer store;
  private final int port;
  private final Set<Long> checkedSizes = new HashSet<>();
  private @Nullable Relay relay;
  private long budget;
  private int trials;

  private Rank(int rank, Path folder, Subject subject) throws IOException, InterruptedException {
    this.rank = rank;
    this.subject = subject;
    if (rank == Plan.SENDER) {
      var anyPort = InetSocketAddress.createUnresolved("127.0.0.1", 0);
      store = requireNonNull(StoreServer.listen(anyPort).block());
      Worker.publish(folder.resolve("port"), store.address().getPort());
    } else {
      store = null;
    }
    port = Worker.await(folder.resolve("port"));
  }

  /// Takes the rank, the session's folder, and the subject.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    Subject subject = Subject.parse(List.of(args).subList(2, args.length));
    Worker.serve(rank, () -> new Rank(rank, Path.of(args[1]), subject));
  }

  @Override
  public String run(Plan plan) throws InterruptedException {
    Relay current = relayFor(plan);
    Device source = Objects.requireNonNullElse(subject.device(), current.device());
    int peer = subject.self() ? rank : 1 - rank;
    Trial trial = new Trial(current, plan, peer, trials++, source.isGpu());
    boolean checkFirst = plan.kind() != Case.PAGES && checkedSizes.add(plan.bytes());
    String report;
    if (rank == Plan.RECEIVER) {
      report = Receiver.run(trial, checkFirst);
    } else {
      report = subject.self() ? SelfCase.run(trial) : Sender.run(trial, checkFirst);
      report += " transport=" + current.transport(peer, source).name() + " device=" + source;
    }
    if (subject.idle() == IdleStrategy.SPIN) {
      // It would take cores from the contender whose turn is next.
      closeRelay();
    }
    return report;
  }

  private Relay relayFor(Plan plan) {
    // A receiver on a GPU, or of loans, keeps each stream's latest tensor for checking, beside
    // those that move.
    boolean onHost = Device.cpu().equals(subject.landing()) && plan.kind() != Case.LEND;
    long needed =
        onHost ? STREAM_BUDGET : Math.max(STREAM_BUDGET, (plan.streams() + 3) * plan.bytes());
    if (relay == null || needed > budget) {
      closeRelay();
      budget = needed;
      relay = requireNonNull(builder().receiveBudget(budget, 4 * budget).connect().block());
    }
    return relay;
  }

  private RelayBuilder builder() {
    RelayBuilder builder =
        Relay.builder()
            .rendezvous("tcp://127.0.0.1:" + port)
            .hostStore(false)
            .name("bench-" + trials)
            .rank(rank)
            .worldSize(subject.self() ? 1 : 2)
            .transport(subject.transport())
            .idleStrategy(subject.idle());
    Device device = rank == Plan.SENDER ? subject.device() : subject.landing();
    if (device != null) {
      builder.device(device).landOn(device);
    }
    if (!subject.ncclLibrary().isEmpty()) {
      builder.option(RelayBuilder.NCCL_LIBRARY, subject.ncclLibrary());
    }
    if (subject.self()) {
      return builder.sendTo(rank).receiveFrom(rank);
    }
    return rank == Plan.SENDER ? builder.sendTo(Plan.RECEIVER) : builder.receiveFrom(Plan.SENDER);
  }

  private void closeRelay() {
    if (relay != null) {
      relay.close();
      relay = null;
    }
  }

  @Override
  public void close() {
    closeRelay();
    if (store != null) {
      store.close();
    }
  }
}
