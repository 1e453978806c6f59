package io.tensorrelay.tensor;

import static java.util.Objects.requireNonNull;

import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/// Some bytes of a region, in one piece or scattered. This is for back ends.
///
/// @param offset where the bytes start in the region, or where their layout does
/// @param layout null if the bytes are in one piece
/// @param skip how many of the layout's bytes come before these
public record Span(Region region, long offset, long bytes, @Nullable Layout layout, long skip) {
  /// Takes one piece that is contiguous on both sides of a copy. Offsets are within the regions.
  public interface Pieces {
    void accept(long toOffset, long fromOffset, long bytes);
  }

  public Span(Region region, long offset, long bytes) {
    this(region, offset, bytes, null, 0);
  }

  public Span slice(long from, long length) {
    if (from == 0 && length == bytes) {
      return this;
    }
    return layout == null
        ? new Span(region, offset + from, length)
        : new Span(region, offset, length, layout, skip + from);
  }

  /// The address of `offset`.
  public long address() {
    return region.address() + offset;
  }

  /// The memory of a host span in one piece.
  public MemorySegment segment() {
    return region.segment().asSlice(offset, bytes);
  }

  public boolean isOnGpu() {
    return region.device().isGpu();
  }

  public boolean isScattered() {
    return layout != null;
  }

  /// How many bytes from the first lie within at most this many runs.
  public long bytesInRuns(int runs) {
    return layout == null
        ? bytes
        : Math.min(
            bytes, Math.min(runs, layout.runs()) * layout.runBytes() - skip % layout.runBytes());
  }

  /// The first of the layout's runs that holds some of these bytes.
  public int firstRun() {
    return (int) (skip / requireNonNull(layout).runBytes());
  }

  /// How many of the layout's runs hold some of these bytes.
  public int runCount() {
    return (int) ((skip + bytes - 1) / requireNonNull(layout).runBytes()) + 1 - firstRun();
  }

  /// Walks a copy from `source`, which is as long, into this span.
  public void forEachPiece(Span source, Pieces pieces) {
    for (long done = 0; done < bytes; ) {
      long length = Math.min(contiguousAt(done), source.contiguousAt(done));
      pieces.accept(locate(done), source.locate(done), length);
      done += length;
    }
  }

  /// Fills this host span from another.
  public void copyFrom(Span source) {
    MemorySegment from = source.region.segment();
    MemorySegment to = region.segment();
    if (layout == null && source.layout == null) {
      MemorySegment.copy(from, source.offset, to, offset, bytes);
    } else {
      forEachPiece(
          source,
          (toOffset, fromOffset, length) ->
              MemorySegment.copy(from, fromOffset, to, toOffset, length));
    }
  }

  /// Whether two whole spans of one region have a byte in common.
  public boolean overlaps(Span other) {
    if (Math.max(offset, other.offset) >= Math.min(end(), other.end())) {
      return false;
    }
    if (layout == null) {
      return other.layout == null || other.overlaps(this);
    }
    long distance = other.offset - offset;
    return other.layout == null
        ? layout.touches(distance, distance + other.bytes)
        : layout.touches(other.layout, distance);
  }

  private long end() {
    return offset + (layout == null ? bytes : layout.extent());
  }

  private long locate(long position) {
    return offset + (layout == null ? position : layout.locate(skip + position));
  }

  private long contiguousAt(long position) {
    return layout == null
        ? bytes - position
        : Math.min(bytes - position, layout.runBytes() - (skip + position) % layout.runBytes());
  }
}
