package io.tensorrelay.reactive.service;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.service.Status;
import io.tensorrelay.tensor.Tensor;
import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.Stream;

/// Carries the attributes of a call's message in a tensor, if they are too long for its offer.
///
/// In a call, a message whose attributes take over 64 KiB has none, but one more tensor at its end:
/// `:attributes`, of uint8 on the host, which holds them as an `attrs` of up to 256 MiB.
public final class LongAttributes {

  private static final int MAX_BYTES = 256 << 20;

  // Each becomes several objects, so a peer could otherwise fill the heap with empty ones.
  private static final int MAX_PAIRS = 1 << 20;

  private LongAttributes() {}

  /// The message as it travels. It is closed if that throws.
  public static Message pack(Message message) {
    long bytes = Limits.sizeOf(message.attributes());
    if (bytes <= Limits.ATTRIBUTE_BYTES && !isPacked(message)) {
      return message;
    }
    if (bytes > MAX_BYTES - Integer.BYTES || message.attributes().size() > MAX_PAIRS) {
      message.close();
      throw Status.RESOURCE_EXHAUSTED.error(
          "a message holds at most "
              + MAX_PAIRS
              + " strings and numbers, of "
              + MAX_BYTES
              + " bytes together");
    }
    ByteBuffer out =
        ByteBuffer.allocate(Integer.BYTES + (int) bytes)
            .order(ByteOrder.LITTLE_ENDIAN)
            .putInt(message.attributes().size());
    message.attributes().forEach((name, value) -> put(put(out, name), value));
    Tensor packed =
        Tensor.of(Arrays.copyOf(out.array(), out.position())).named(Limits.ATTRIBUTES_TENSOR);
    return Message.of(
        Stream.concat(message.tensors().stream(), Stream.of(packed)).toList(), Map.of());
  }

  /// The message as it was sent. It is closed if that throws.
  public static Message unpack(Message message) {
    if (!isPacked(message)) {
      return message;
    }
    try (Tensor packed = message.tensors().getLast()) {
      if (packed.byteSize() > MAX_BYTES) {
        throw new BufferUnderflowException();
      }
      ByteBuffer in = packed.toByteBuffer().order(ByteOrder.LITTLE_ENDIAN);
      Map<String, String> attributes = new HashMap<>();
      for (int left = count(in, MAX_PAIRS); left > 0; left--) {
        attributes.put(get(in), get(in));
      }
      return new Message(
          message.tensors().subList(0, message.tensors().size() - 1), attributes, message.source());
    } catch (BufferUnderflowException e) {
      message.close();
      throw Status.INTERNAL.error("a message's long attributes are malformed");
    }
  }

  private static boolean isPacked(Message message) {
    return !message.tensors().isEmpty()
        && message.tensors().getLast().name().equals(Limits.ATTRIBUTES_TENSOR);
  }

  private static ByteBuffer put(ByteBuffer out, String text) {
    byte[] bytes = text.getBytes(UTF_8);
    return out.putInt(bytes.length).put(bytes);
  }

  private static String get(ByteBuffer in) {
    byte[] bytes = new byte[count(in, in.remaining())];
    in.get(bytes);
    return new String(bytes, UTF_8);
  }

  private static int count(ByteBuffer in, int max) {
    int count = in.getInt();
    if (count < 0 || count > max) {
      throw new BufferUnderflowException();
    }
    return count;
  }
}
