package io.tensorrelay.reactive.engine.wire;

import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Map;

/// Gathers the frames of one turn, so that they leave in one write. Not thread-safe.
public final class FrameWriter {
  /// A backlog is kept in pieces of about this size, so that a long one is never copied.
  private static final int PIECE_BYTES = 4 << 20;

  private static final int USUAL_BYTES = 4096;

  private final ArrayDeque<ByteBuffer> pieces = new ArrayDeque<>();
  private long pieceBytes;
  private long attributeBytes;
  private byte[] bytes = new byte[USUAL_BYTES];
  private int drained;
  private int complete;
  private int position;
  private Runnable onFrame = () -> {};

  /// Sets what runs when there is a new frame to be sent.
  public void onFrame(Runnable action) {
    onFrame = action;
  }

  /// Starts a frame about a transfer or a stream.
  public FrameWriter begin(FrameType type, long id) {
    return begin(type).i64(id);
  }

  /// Starts a frame, dropping any that was begun and not ended.
  public FrameWriter begin(FrameType type) {
    if (complete >= PIECE_BYTES) {
      pieces.add(ByteBuffer.wrap(Arrays.copyOfRange(bytes, drained, complete)));
      pieceBytes += complete - drained;
      drained = 0;
      complete = 0;
    }
    position = complete;
    return i32(0).u8(type.code);
  }

  public void end() {
    LittleEndian.INT.set(bytes, complete, position - complete - Integer.BYTES);
    complete = position;
    onFrame.run();
  }

  public FrameWriter u8(int value) {
    int at = reserve(1);
    bytes[at] = (byte) value;
    return this;
  }

  public FrameWriter flag(boolean value) {
    return u8(value ? 1 : 0);
  }

  public FrameWriter code(Enum<?> value) {
    @SuppressWarnings("EnumOrdinal") // Wire enums list their constants in code order.
    int code = value.ordinal();
    return u8(code);
  }

  public FrameWriter i32(int value) {
    int at = reserve(Integer.BYTES);
    LittleEndian.INT.set(bytes, at, value);
    return this;
  }

  public FrameWriter i64(long value) {
    int at = reserve(Long.BYTES);
    LittleEndian.LONG.set(bytes, at, value);
    return this;
  }

  public FrameWriter blob(byte[] value) {
    int at = i32(value.length).reserve(value.length);
    System.arraycopy(value, 0, bytes, at, value.length);
    return this;
  }

  public FrameWriter string(String value) {
    return value.isEmpty() ? i32(0) : blob(value.getBytes(StandardCharsets.UTF_8));
  }

  public FrameWriter attributes(Map<String, String> attributes) {
    i32(attributes.size());
    if (!attributes.isEmpty()) {
      int start = position;
      attributes.forEach((key, value) -> string(key).string(value));
      attributeBytes += position - start;
    }
    return this;
  }

  public FrameWriter reason(Reason reason) {
    return code(reason.kind()).string(Limits.printable(reason.text()));
  }

  public FrameWriter spec(TensorSpec spec) {
    Shape shape = spec.shape();
    string(spec.name()).u8(spec.dtype().code()).u8(shape.rank());
    for (int axis = 0; axis < shape.rank(); axis++) {
      i64(shape.dim(axis));
    }
    return this;
  }

  /// Room for this many i32s, to be filled before the next field is written.
  public IntBuffer ints(int count) {
    int at = reserve(count * Integer.BYTES);
    return ByteBuffer.wrap(bytes, at, count * Integer.BYTES)
        .order(ByteOrder.LITTLE_ENDIAN)
        .asIntBuffer();
  }

  public FrameWriter payload(MemorySegment source, long offset, int length) {
    int at = reserve(length);
    MemorySegment.copy(source, ValueLayout.JAVA_BYTE, offset, bytes, at, length);
    return this;
  }

  /// The bytes of ended frames that the pipe has not taken yet.
  public long backlog() {
    return pieceBytes + complete - drained;
  }

  /// The backlog without attributes. Those come from the application, and no peer can provoke them.
  public long backlogOfReplies() {
    return backlog() - attributeBytes;
  }

  /// Gives the pipe as much as it will take. No frame may be open.
  public void drainTo(Pipe pipe) {
    for (ByteBuffer piece; (piece = pieces.peek()) != null; pieces.remove()) {
      int taken =
          pipe.write(piece.array(), piece.arrayOffset() + piece.position(), piece.remaining());
      pieceBytes -= taken;
      if (piece.position(piece.position() + taken).hasRemaining()) {
        return;
      }
    }
    if (complete == drained) {
      attributeBytes = 0;
      return;
    }
    int taken = pipe.write(bytes, drained, complete - drained);
    drained += taken;
    if (drained >= complete - drained) {
      System.arraycopy(bytes, drained, bytes, 0, complete - drained);
      complete -= drained;
      drained = 0;
    }
  }

  /// Gives up the room that a burst has taken, if nothing is left to send.
  public void shrink() {
    if (complete == 0 && bytes.length > USUAL_BYTES) {
      bytes = new byte[USUAL_BYTES];
    }
  }

  private int reserve(int length) {
    int at = position;
    position += length;
    if (position > bytes.length) {
      bytes = Arrays.copyOf(bytes, Math.max(position, 2 * bytes.length));
    }
    return at;
  }
}
