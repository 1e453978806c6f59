package io.tensorrelay.spi;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Span;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// One call of a [Communicator], on contiguous memory. The engine has checked its arguments.
///
/// @param source null where this rank gives nothing
/// @param destination null where this rank gets nothing
/// @param reduction null unless the call reduces
/// @param peer the root or the other rank, where there is one
public record Call(
    Kind kind,
    @Nullable Span source,
    @Nullable Span destination,
    @Nullable Reduction reduction,
    int peer) {

  /// What a call does. All but `COPY`, which is local, mean what they do in NCCL.
  public enum Kind {
    COPY,
    SEND,
    RECEIVE,
    BROADCAST,
    REDUCE,
    ALL_REDUCE,
    ALL_GATHER,
    REDUCE_SCATTER,
    ALL_TO_ALL
  }

  /// How elements are combined. The type is a number's: never `bool` or complex.
  public record Reduction(DType dtype, ReduceOp op) {}

  public static Call copy(Span source, Span destination) {
    return new Call(Kind.COPY, source, destination, null, 0);
  }

  public static Call send(Span source, int peer) {
    return new Call(Kind.SEND, source, null, null, peer);
  }

  public static Call receive(Span destination, int peer) {
    return new Call(Kind.RECEIVE, null, destination, null, peer);
  }

  /// The source of a call that has one.
  public Span from() {
    return requireNonNull(source);
  }

  /// The destination of a call that has one.
  public Span to() {
    return requireNonNull(destination);
  }

  /// The same call with another peer.
  public Call with(int otherPeer) {
    return new Call(kind, source, destination, reduction, otherPeer);
  }

  /// An `ALL_TO_ALL` as a send to and a receive from each of `size` ranks.
  public List<Call> asTransfers(int size) {
    long part = from().bytes() / size;
    List<Call> transfers = new ArrayList<>();
    for (int rank = 0; rank < size; rank++) {
      transfers.add(send(from().slice(rank * part, part), rank));
      transfers.add(receive(to().slice(rank * part, part), rank));
    }
    return transfers;
  }
}
