package io.tensorrelay.samples.onnx;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;

/// Writes a Protocol Buffers message, which is all that an ONNX file is.
final class Proto {
  private static final int VARINT = 0;
  private static final int LENGTH_DELIMITED = 2;

  private final ByteArrayOutputStream out = new ByteArrayOutputStream();

  Proto add(int field, long number) {
    writeVarint(field << 3 | VARINT);
    writeVarint(number);
    return this;
  }

  Proto add(int field, byte[] bytes) {
    writeVarint(field << 3 | LENGTH_DELIMITED);
    writeVarint(bytes.length);
    out.writeBytes(bytes);
    return this;
  }

  Proto add(int field, String text) {
    return add(field, text.getBytes(UTF_8));
  }

  Proto add(int field, Proto message) {
    return add(field, message.toBytes());
  }

  byte[] toBytes() {
    return out.toByteArray();
  }

  private void writeVarint(long number) {
    long left = number;
    for (; left >>> 7 != 0; left >>>= 7) {
      out.write((int) (left & 0x7f) | 0x80);
    }
    out.write((int) left);
  }
}
