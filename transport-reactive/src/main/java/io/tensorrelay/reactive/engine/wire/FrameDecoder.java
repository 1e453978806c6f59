package io.tensorrelay.reactive.engine.wire;

import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/// Cuts a byte stream into frames. Each is copied first, so a peer cannot change it after a check.
public final class FrameDecoder {
  /// Takes whole frames.
  public interface Handler {
    /// Returns whether to go on to the next frame.
    boolean onFrame(FrameType type, FrameReader frame);
  }

  private static final int HEADER = Integer.BYTES;
  private static final int USUAL_BYTES = 512;

  private final FrameReader reader = new FrameReader();
  private final int maxFrameBytes;
  private final Handler handler;
  private byte[] frame = new byte[USUAL_BYTES];
  private int filled;
  private int needed = HEADER;
  private @Nullable PayloadSink sink;

  public FrameDecoder(int maxFrameBytes, Handler handler) {
    this.maxFrameBytes = maxFrameBytes;
    this.handler = handler;
  }

  /// Consumes `bytes`, and returns false if the handler or a sink asked to pause.
  public boolean feed(ByteBuffer bytes) {
    while (bytes.hasRemaining()) {
      if (sink != null) {
        if (!sink.accept(bytes)) {
          return !bytes.hasRemaining();
        }
        sink = null;
      } else if (fill(bytes) && !dispatch()) {
        return false;
      }
    }
    return true;
  }

  /// Gives up the room that a large frame has taken, unless one is half read.
  public void shrink() {
    if (filled == 0 && frame.length > USUAL_BYTES) {
      frame = new byte[USUAL_BYTES];
      reader.wrap(frame, 0, 0);
    }
  }

  private boolean fill(ByteBuffer bytes) {
    int length = Math.min(needed - filled, bytes.remaining());
    bytes.get(frame, filled, length);
    filled += length;
    if (filled == HEADER && needed == HEADER) {
      int body = (int) LittleEndian.INT.get(frame, 0);
      ProtocolException.check(
          body > 0 && body <= maxFrameBytes, "a frame's length is out of range");
      needed += body;
      if (needed > frame.length) {
        frame = new byte[Math.max(needed, 2 * frame.length)];
      }
    }
    return filled == needed;
  }

  private boolean dispatch() {
    reader.wrap(frame, HEADER, needed);
    filled = 0;
    needed = HEADER;
    boolean more = handler.onFrame(FrameType.of(reader.u8()), reader);
    sink = reader.takePayloadSink();
    return more;
  }
}
