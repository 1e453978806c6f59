package io.tensorrelay.reactive.channel.pull;

import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Layout;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import org.jspecify.annotations.Nullable;

/// Where a chunk lies in a region of the sender's, as a CHUNK frame on a pull channel gives it.
public record Location(long offset, @Nullable Layout layout, long skip) {
  /// The most runs that one chunk can list.
  static final int MAX_RUNS = 1 << 16;

  private static final int IN_ONE_PIECE = 0;
  private static final int REGULAR = 1;
  private static final int LISTED = 2;

  /// Writes the place of `span`, with only the runs that it covers.
  static FrameWriter write(FrameWriter out, Span span) {
    Layout layout = span.layout();
    if (layout == null) {
      return out.i64(span.offset()).u8(IN_ONE_PIECE);
    }
    boolean listed = layout.isListed();
    out.i64(span.offset() + (listed ? 0 : span.firstRun() * layout.unitBytes()))
        .u8(listed ? LISTED : REGULAR)
        .i64(layout.runBytes())
        .i64(layout.unitBytes())
        .i64(span.skip() % layout.runBytes())
        .i32(span.runCount());
    if (listed) {
      layout.copyIndex(span.firstRun(), span.runCount(), out.ints(span.runCount()));
    }
    return out;
  }

  static Location read(FrameReader frame) {
    long offset = frame.i64();
    int form = frame.u8();
    if (form == IN_ONE_PIECE) {
      return new Location(offset, null, 0);
    }
    ProtocolException.check(form <= LISTED, "a chunk has an unknown layout");
    long runBytes = frame.i64();
    long unitBytes = frame.i64();
    long skip = frame.i64();
    int runs = frame.count(MAX_RUNS);
    try {
      return new Location(
          offset,
          form == LISTED
              ? Layout.listed(runBytes, unitBytes, frame.ints(runs))
              : Layout.regular(runBytes, unitBytes, runs),
          skip);
    } catch (IllegalArgumentException e) {
      throw new ProtocolException(String.valueOf(e.getMessage()));
    }
  }

  /// Checks that `bytes` from here lie within a region of this size.
  public void check(long bytes, long regionBytes) {
    boolean inLayout =
        layout == null || (skip >= 0 && bytes <= layout.runs() * layout.runBytes() - skip);
    ProtocolException.check(
        inLayout
            && offset >= 0
            && (layout == null ? bytes : layout.extent()) <= regionBytes - offset,
        "a chunk lies outside its memory");
  }

  public Span in(Region region, long bytes) {
    return new Span(region, offset, bytes, layout, skip);
  }
}
