package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.reactive.groups.collective.GroupInfo;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.util.BitSet;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/// A symmetric memory's addresses: the buffer, the host segment behind it, and the barrier's words.
/// It checks every rank, offset and size. Thread-safe.
///
/// @param pad a word for each rank, which counts its barriers with this one
/// @param maps for each rank, the ranks whose buffer and pad it reaches
record AddressMap(
    GroupInfo info,
    SymmetricAllocation buffer,
    @Nullable SymmetricAllocation host,
    SymmetricAllocation pad,
    List<BitSet> maps) {

  /// Whether these ranks all reach each other.
  boolean connects(int[] ranks) {
    return IntStream.of(ranks).allMatch(from -> IntStream.of(ranks).allMatch(maps.get(from)::get));
  }

  List<SymmetricAllocation> allocations() {
    return host == null ? List.of(buffer, pad) : List.of(buffer, host, pad);
  }

  Span locate(int rank, long offset, long bytes) {
    SymmetricAllocation allocation = areaOf(rank, offset, bytes);
    return allocation.whole(rank).slice(within(allocation, offset), bytes);
  }

  Tensor view(int rank, DType dtype, Shape shape, long offset) {
    SymmetricAllocation allocation = areaOf(rank, offset, dtype.byteSize(shape.elements()));
    return allocation.view(rank, dtype, shape, within(allocation, offset));
  }

  Span word(Signal signal) {
    if (signal.offset() % Integer.BYTES != 0 || signal.offset() >= buffer.bytes()) {
      throw new IllegalArgumentException(
          "a signal lies at a multiple of 4 within the buffer's "
              + buffer.bytes()
              + " bytes, not at "
              + signal.offset());
    }
    return locate(signal.rank(), signal.offset(), Integer.BYTES);
  }

  /// The word at `owner` that `writer` counts in.
  Span barrierWord(int owner, int writer) {
    return pad.whole(owner).slice((long) writer * Integer.BYTES, Integer.BYTES);
  }

  long peerAddress(long localAddress, int rank) {
    var _ = info.checkRank("rank", rank);
    for (SymmetricAllocation allocation : host == null ? List.of(buffer) : List.of(buffer, host)) {
      long offset = localAddress - allocation.whole(info.rank()).address();
      if (offset >= 0 && offset < allocation.bytes()) {
        return allocation.whole(rank).address() + offset;
      }
    }
    throw new IllegalArgumentException(
        "0x" + Long.toHexString(localAddress) + " is not in this rank's symmetric memory");
  }

  private long within(SymmetricAllocation allocation, long offset) {
    return allocation.equals(buffer) ? offset : offset - buffer.bytes();
  }

  private SymmetricAllocation areaOf(int rank, long offset, long bytes) {
    var _ = info.checkRank("rank", rank);
    SymmetricAllocation allocation = host != null && offset >= buffer.bytes() ? host : buffer;
    if (offset < 0 || bytes > allocation.bytes() - within(allocation, offset)) {
      throw new IllegalArgumentException(
          bytes
              + " bytes at offset "
              + offset
              + " do not lie within the buffer of "
              + buffer.bytes()
              + (host == null
                  ? ""
                  : ", or within the host segment of " + host.bytes() + " behind it"));
    }
    return allocation;
  }
}
