package io.tensorrelay.reactive.engine.wire;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// Reads the fields of one frame, and trusts none of them. Valid only while its frame is handled.
public final class FrameReader {
  private static final Reason.Kind[] KINDS = Reason.Kind.values();

  private byte[] bytes = {};
  private int position;
  private int limit;
  private @Nullable PayloadSink payload;

  void wrap(byte[] frame, int from, int to) {
    bytes = frame;
    position = from;
    limit = to;
  }

  /// Sends the bytes that follow this frame to `sink`, until that has had enough.
  public void expect(PayloadSink sink) {
    payload = sink;
  }

  @Nullable PayloadSink takePayloadSink() {
    PayloadSink taken = payload;
    payload = null;
    return taken;
  }

  /// Where the next field starts.
  public int mark() {
    return position;
  }

  /// A copy of the bytes read since `mark`.
  public byte[] since(int mark) {
    return Arrays.copyOfRange(bytes, mark, position);
  }

  /// Steps over these bytes, if they come next.
  public boolean skipIf(byte[] expected) {
    boolean next =
        expected.length <= limit - position
            && Arrays.equals(
                bytes, position, position + expected.length, expected, 0, expected.length);
    position += next ? expected.length : 0;
    return next;
  }

  public int u8() {
    return bytes[take(1)] & 0xFF;
  }

  public boolean flag() {
    return u8() != 0;
  }

  public <E extends Enum<E>> E code(E[] values) {
    int code = u8();
    ProtocolException.check(code < values.length, "unknown code");
    return values[code];
  }

  public int i32() {
    return (int) LittleEndian.INT.get(bytes, take(Integer.BYTES));
  }

  public long i64() {
    return (long) LittleEndian.LONG.get(bytes, take(Long.BYTES));
  }

  /// A number from 0 to `max`.
  public int count(int max) {
    int count = i32();
    ProtocolException.check(count >= 0 && count <= max, "a count or length is over its limit");
    return count;
  }

  public byte[] blob(int maxBytes) {
    int length = count(maxBytes);
    int at = take(length);
    return Arrays.copyOfRange(bytes, at, at + length);
  }

  public int[] ints(int count) {
    ByteBuffer field = ByteBuffer.wrap(bytes, take(count * Integer.BYTES), count * Integer.BYTES);
    int[] values = new int[count];
    field.order(ByteOrder.LITTLE_ENDIAN).asIntBuffer().get(values);
    return values;
  }

  public String name() {
    return string(Limits.NAME_BYTES);
  }

  /// Words that will be shown to people.
  public String text() {
    return Limits.printable(string(4 * Limits.TEXT_CHARS));
  }

  public Map<String, String> attributes() {
    int count = count(Limits.ATTRIBUTE_BYTES);
    if (count == 0) {
      return Map.of();
    }
    int start = position;
    Map<String, String> attributes = new HashMap<>();
    for (int i = 0; i < count; i++) {
      attributes.put(string(Limits.ATTRIBUTE_BYTES), string(Limits.ATTRIBUTE_BYTES));
      ProtocolException.check(
          position - start <= Limits.ATTRIBUTE_BYTES, "attributes are over their limit");
    }
    return Map.copyOf(attributes);
  }

  public Reason reason() {
    return new Reason(code(KINDS), text());
  }

  public TensorSpec spec() {
    String name = name();
    int dtype = u8();
    long[] dims = new long[u8()];
    for (int axis = 0; axis < dims.length; axis++) {
      dims[axis] = i64();
    }
    try {
      return new TensorSpec(name, DType.ofCode(dtype), Shape.of(dims));
    } catch (IllegalArgumentException e) {
      throw new ProtocolException("impossible tensor: " + e.getMessage());
    }
  }

  public void payload(MemorySegment destination, long offset, int length) {
    MemorySegment.copy(bytes, take(length), destination, ValueLayout.JAVA_BYTE, offset, length);
  }

  private String string(int maxBytes) {
    int length = count(maxBytes);
    return length == 0 ? "" : new String(bytes, take(length), length, StandardCharsets.UTF_8);
  }

  private int take(int length) {
    ProtocolException.check(length <= limit - position, "a frame ends inside a field");
    position += length;
    return position - length;
  }
}
