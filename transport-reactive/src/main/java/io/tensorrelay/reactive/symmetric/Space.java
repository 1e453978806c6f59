package io.tensorrelay.reactive.symmetric;

import io.tensorrelay.reactive.collective.Seat;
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
record Space(Seat seat, Area buffer, @Nullable Area host, Area pad, List<BitSet> maps) {

  /// Whether these ranks all reach each other.
  boolean connects(int[] ranks) {
    return IntStream.of(ranks).allMatch(from -> IntStream.of(ranks).allMatch(maps.get(from)::get));
  }

  List<Area> areas() {
    return host == null ? List.of(buffer, pad) : List.of(buffer, host, pad);
  }

  Span locate(int rank, long offset, long bytes) {
    Area area = areaOf(rank, offset, bytes);
    return area.whole(rank).slice(within(area, offset), bytes);
  }

  Tensor view(int rank, DType dtype, Shape shape, long offset) {
    Area area = areaOf(rank, offset, dtype.byteSize(shape.elements()));
    return area.view(rank, dtype, shape, within(area, offset));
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
    var _ = seat.checkRank("rank", rank);
    for (Area area : host == null ? List.of(buffer) : List.of(buffer, host)) {
      long offset = localAddress - area.whole(seat.rank()).address();
      if (offset >= 0 && offset < area.bytes()) {
        return area.whole(rank).address() + offset;
      }
    }
    throw new IllegalArgumentException(
        "0x" + Long.toHexString(localAddress) + " is not in this rank's symmetric memory");
  }

  private long within(Area area, long offset) {
    return area.equals(buffer) ? offset : offset - buffer.bytes();
  }

  private Area areaOf(int rank, long offset, long bytes) {
    var _ = seat.checkRank("rank", rank);
    Area area = host != null && offset >= buffer.bytes() ? host : buffer;
    if (offset < 0 || bytes > area.bytes() - within(area, offset)) {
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
    return area;
  }
}
