package io.tensorrelay.benchmarks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Objects;

/// One of a run's two processes. The sender prints its transport, its device and its figures.
public final class Rank {
  /// Marks the result among whatever a native library prints.
  static final String RESULT = "result ";

  private Rank() {}

  /// Takes the rank, the rendezvous address, and the plan.
  public static void main(String[] args) {
    Bench.quietLogs();
    Thread.ofPlatform().daemon().start(Rank::exitWithParent);
    int rank = Integer.parseInt(args[0]);
    Plan plan = Plan.fromArguments(List.of(args).subList(2, args.length));
    try (Relay relay = requireNonNull(builder(rank, args[1], plan).connect().block())) {
      if (rank == Plan.RECEIVER) {
        Receiver.run(relay, plan);
      } else {
        String figures = Sender.run(relay, plan).toLine();
        String transport = relay.transport(Plan.RECEIVER, relay.device()).name();
        System.out.println(RESULT + transport + " " + relay.device() + " " + figures);
      }
    } catch (RuntimeException e) {
      System.err.println(
          (rank == Plan.SENDER ? "sender: " : "receiver: ")
              + Objects.requireNonNullElse(e.getMessage(), e.toString()));
      System.exit(1);
    }
    System.exit(0);
  }

  private static RelayBuilder builder(int rank, String rendezvous, Plan plan) {
    // Room for the tensor that each stream keeps for checking, beside those that are moving.
    long perStream = Math.max(1L << 30, 4 * plan.bytes());
    RelayBuilder builder =
        Relay.builder()
            .rendezvous(rendezvous)
            .hostStore(false)
            .rank(rank)
            .worldSize(2)
            .transport(plan.transport())
            .receiveBudget(perStream, 4 * perStream + plan.streams() * plan.bytes());
    if (plan.kind() == Plan.Case.STREAM) {
      builder.bytesInFlight(plan.bytesInFlight());
    }
    if (plan.device() != null) {
      builder.device(plan.device()).landOn(plan.device());
    }
    if (!plan.ncclLibrary().isEmpty()) {
      builder.option(RelayBuilder.NCCL_LIBRARY, plan.ncclLibrary());
    }
    return rank == Plan.SENDER ? builder.sendTo(Plan.RECEIVER) : builder.receiveFrom(Plan.SENDER);
  }

  /// Only the parent holds the other end of this pipe, so it closes however the parent dies.
  private static void exitWithParent() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    } finally {
      Runtime.getRuntime().exit(1);
    }
  }
}
