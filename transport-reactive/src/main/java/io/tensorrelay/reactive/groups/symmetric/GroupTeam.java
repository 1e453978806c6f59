package io.tensorrelay.reactive.groups.symmetric;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.groups.Exchange;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.spi.SymmetricHeap;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;

/// A group's ranks during one allocation, which is an exclusive operation. It blocks.
final class GroupTeam implements SymmetricHeap.Team {
  private static final String FINE = "+";
  private static final String NO_ROOM = "?";
  private static final String FAILED = "-";

  private final OperationQueue operationQueue;
  private final Relay relay;
  private final OperationQueue.Steps steps;
  private final String topic;
  private int rounds;

  GroupTeam(OperationQueue operationQueue, Relay relay, OperationQueue.Steps steps, String topic) {
    this.operationQueue = operationQueue;
    this.relay = relay;
    this.steps = steps;
    this.topic = topic;
  }

  /// What keeps this allocation's exchanges apart from others.
  String topic() {
    return topic;
  }

  @Override
  public int rank() {
    return relay.rank();
  }

  @Override
  public int size() {
    return relay.worldSize();
  }

  @Override
  public List<String> agree(Supplier<String> step) {
    String own;
    RuntimeException failure = null;
    try {
      own = FINE + step.get();
    } catch (RuntimeException e) {
      failure = e;
      own =
          (e instanceof RejectedException ? NO_ROOM : FAILED)
              + Limits.printable(String.valueOf(e.getMessage()));
    }
    List<String> said =
        requireNonNull(Exchange.inStep(operationQueue, relay, topic + "/" + rounds++, own).block());
    if (failure != null) {
      throw failure;
    }
    for (int rank = 0; rank < said.size(); rank++) {
      String text = said.get(rank);
      if (!text.startsWith(FINE)) {
        String why =
            "rank "
                + rank
                + " could not allocate: "
                + Limits.printable(text.substring(Math.min(1, text.length())));
        throw text.startsWith(NO_ROOM)
            ? new RejectedException(why, true)
            : new NativeFailureException(why);
      }
    }
    return said.stream().map(text -> text.substring(FINE.length())).toList();
  }

  @Override
  public <T> T onCommunicator(Function<Communicator, T> task) {
    return steps.onCommunicator(task);
  }
}
