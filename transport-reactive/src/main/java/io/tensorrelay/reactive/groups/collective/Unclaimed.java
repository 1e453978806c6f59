package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Operations;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/// Messages that came for a receive whose subscriber had gone. Their sends have succeeded, so each
/// is kept for the next receive that it suits. For the loop.
final class Unclaimed {
  private static final class Message {
    /// Its peer is the sender.
    final TransferSide side;

    final Lease hold;
    final Span bytes;
    @Nullable Work claimant;

    Message(TransferSide side, Lease hold, Span bytes) {
      this.side = side;
      this.hold = hold;
      this.bytes = bytes;
    }

    boolean suits(TransferSide receive) {
      return claimant == null
          && receive.tag() == side.tag()
          && (receive.peer() == side.peer() || receive.peer() == Operations.ANY_SOURCE);
    }
  }

  private final int rank;

  /// By the id of the operation that each came for, which is the order of their sends.
  private final SortedMap<Long, List<Message>> kept = new TreeMap<>();

  Unclaimed(int rank) {
    this.rank = rank;
  }

  static long bytesToKeep(Work work) {
    return work.plan.transfers.stream().mapToLong(call -> call.to().bytes()).sum();
  }

  /// FeederQueue a finished operation into the copies of its messages to `memory`, for posting
  /// again.
  void keep(Work work, Tensor memory) {
    Plan plan = work.plan;
    List<Message> messages = new ArrayList<>();
    plan.after.clear();
    long offset = 0;
    for (int i = 0; i < plan.transfers.size(); i++) {
      Call call = plan.transfers.get(i);
      TransferSide side = plan.tagged.get(i);
      Lease hold = Tensors.lease(memory, false);
      Span bytes = hold.span().slice(offset, call.to().bytes());
      messages.add(
          new Message(new TransferSide(false, call.peer(), side.tag(), side.what()), hold, bytes));
      Plan.copy(plan.after, call.to(), bytes);
      offset += bytes.bytes();
    }
    kept.put(work.id, messages);
    plan.transfers.clear();
    plan.tagged.clear();
  }

  /// FeederQueue the operation's receives that a kept message suits into copies.
  ///
  /// @throws MismatchException if such a message has another dtype or size
  void claim(Work work) {
    Plan plan = work.plan;
    for (int i = 0; !kept.isEmpty() && i < plan.transfers.size(); ) {
      TransferSide side = plan.tagged.get(i);
      Message message = side.sends() ? null : firstFor(side);
      if (message == null) {
        i++;
        continue;
      }
      if (!message.side.what().equals(side.what())) {
        throw new MismatchException(
            Disagreement.between(message.side.peer(), message.side.what(), rank, side.what()));
      }
      message.claimant = work;
      work.source = message.side.peer();
      plan.tagged.remove(i);
      Plan.copy(plan.after, message.bytes, plan.transfers.remove(i).to());
    }
  }

  private @Nullable Message firstFor(TransferSide receive) {
    return kept.values().stream()
        .flatMap(List::stream)
        .filter(message -> message.suits(receive))
        .findFirst()
        .orElse(null);
  }

  /// Frees what an operation has claimed if it was `taken`, and otherwise offers it again.
  void settle(Work work, boolean taken) {
    if (kept.isEmpty()) {
      return;
    }
    for (List<Message> messages : kept.values()) {
      for (Iterator<Message> each = messages.iterator(); each.hasNext(); ) {
        Message message = each.next();
        if (work.equals(message.claimant)) {
          message.claimant = null;
          if (taken) {
            message.hold.close();
            each.remove();
          }
        }
      }
    }
    kept.values().removeIf(List::isEmpty);
  }

  /// For when no copy can run any more.
  void clear() {
    kept.values().forEach(messages -> messages.forEach(message -> message.hold.close()));
    kept.clear();
  }
}
