package io.tensorrelay.reactive.groups.collective;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.UUID;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The calls that operations come down to, and what the ranks compare of them.
final class Plan {
  /// Stands for scratch memory until there is some.
  private static final Region SCRATCH = new Region(MemorySegment.NULL, null);

  private static final int SCRATCH_ALIGNMENT = 256;
  private static final int SIGNATURE_CHARS = 300;

  final Leases leases;
  final boolean coordinated;
  final List<Call> before = new ArrayList<>(0);
  final List<Call> together = new ArrayList<>(1);
  final List<Call> after = new ArrayList<>(0);

  /// The sends and receives that the coordinator pairs. Otherwise they are among `together`.
  final List<Call> transfers = new ArrayList<>(0);

  /// What the coordinator hears of each of the `transfers`.
  final List<TransferSide> tagged = new ArrayList<>(0);

  String title = "";

  /// If it stands in for refused operations, why they were refused.
  @Nullable String refusal;

  boolean hasCollective;

  /// The peer of a send or receive that stands alone, or -1.
  int lonePeer = -1;

  private final StringJoiner signature = new StringJoiner(" + ");
  private final List<TransferSide> sides = new ArrayList<>(0);

  private long scratchBytes;

  Plan(Leases leases, boolean coordinated) {
    this.leases = leases;
    this.coordinated = coordinated;
  }

  /// Adds to the words that must be equal on all ranks.
  void sign(Supplier<String> words) {
    if (coordinated) {
      signature.add(words.get());
    }
  }

  /// Adds a collective's call. NCCL drops an empty one, so this does too.
  void add(Call call) {
    if ((call.source() != null ? call.from() : call.to()).bytes() > 0) {
      together.add(call);
    }
  }

  /// Adds a send or receive that is part of a collective.
  void addLeg(Call call, DType dtype) {
    together.add(call);
    if (coordinated) {
      sides.add(TransferSide.of(call, 0, dtype));
    }
  }

  void addTransfer(Call call, int tag, DType dtype) {
    if (coordinated) {
      transfers.add(call);
      tagged.add(TransferSide.of(call, tag, dtype));
    } else {
      together.add(call);
    }
  }

  static void copy(List<Call> stage, Span source, Span destination) {
    boolean same =
        source.region().equals(destination.region()) && source.offset() == destination.offset();
    if (source.bytes() > 0 && !same) {
      stage.add(Call.copy(source, destination));
    }
  }

  Span scratch(long bytes) {
    Span span = new Span(SCRATCH, scratchBytes, bytes);
    scratchBytes += Math.ceilDiv(bytes, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT;
    return span;
  }

  long scratchBytes() {
    return scratchBytes;
  }

  /// Points the calls at their scratch memory.
  void bind(Span memory) {
    for (List<Call> stage : List.of(before, together, after)) {
      stage.replaceAll(call ->
          new Call(
              call.kind(),
              moved(call.source(), memory),
              moved(call.destination(), memory),
              call.reduction(),
              call.peer()));
    }
  }

  private static @Nullable Span moved(@Nullable Span span, Span memory) {
    return span != null && span.region().equals(SCRATCH)
        ? memory.slice(span.offset(), span.bytes())
        : span;
  }

  Notice.Announce announcement(long id) {
    String words = signature.toString();
    if (words.length() > SIGNATURE_CHARS) {
      words =
          words.substring(0, SIGNATURE_CHARS)
              + "... (digest "
              + UUID.nameUUIDFromBytes(words.getBytes(UTF_8))
              + ")";
    }
    return new Notice.Announce(id, words, sides, tagged);
  }

  /// Whether it has a receive that the coordinator pairs.
  boolean receives() {
    for (int i = 0; i < transfers.size(); i++) {
      if (transfers.get(i).kind() == Call.Kind.RECEIVE) {
        return true;
      }
    }
    return false;
  }

  /// Whether it has nothing but such receives.
  boolean onlyReceives() {
    return coordinated && !hasCollective && tagged.stream().noneMatch(TransferSide::sends);
  }

  boolean isAnnounceable() {
    return sides.size() + tagged.size() <= Notice.MAX_CHARS / TransferSide.MAX_CHARS
        || announcement(0).encode().length() <= Notice.MAX_CHARS;
  }

  /// Refuses a plan whose announcement would not fit in a message.
  void checkAnnounceable() {
    if (!isAnnounceable()) {
      int count = sides.size() + tagged.size();
      throw new IllegalArgumentException(
          count + " sends and receives are too many for one batch: split it");
    }
  }
}
