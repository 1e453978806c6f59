package io.tensorrelay.reactive.engine.wire;

import io.netty.buffer.ByteBufUtil;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.tensor.TensorSpec;
import java.time.temporal.ChronoUnit;
import java.util.Map;

/// The protocol's version and limits.
///
/// docs/reliability.md lists those that applications meet. These are the others:
///
/// - A message has up to 512 KiB of names and shapes, and 2^48 bytes. Its attributes count 8 bytes
///   more for each pair.
/// - Past 256 MiB of frames of new streams that the peer has yet to read, a new one is a retryable
///   `RejectedException`.
/// - A stream has up to 1,024 unanswered offers, or one once its link has 8,192. Later puts wait at
///   the sender.
/// - Past 65,536 keys of failed puts on a stream within an hour, further failures are not safe to
///   retry.
/// - A reason's text is cut to 1,000 characters.
/// - A frame over 1 MiB, or 32 KiB in the handshake, drops the connection.
public final class Limits {
  public static final int VERSION = 1;

  public static final int FRAME_BYTES = 1 << 20;
  public static final int HANDSHAKE_BYTES = 32 << 10;
  public static final int NAME_BYTES = 1024;
  public static final int TEXT_CHARS = 1000;
  public static final int ATTRIBUTE_BYTES = 64 << 10;

  /// The tensor in which a call carries longer attributes. It always lands on the host.
  public static final String ATTRIBUTES_TENSOR = ":attributes";

  public static final int MESSAGE_TENSORS = 4096;
  public static final long MESSAGE_BYTES = 1L << 48;

  /// The largest payload that rides in its offer.
  public static final int INLINE_BYTES = 32 << 10;

  /// The largest chunk that does not wait for ACCEPT.
  public static final long EARLY_CHUNK_BYTES = 1 << 20;

  /// The largest tensor that is written into a grant. On the host, staging is as quick for more.
  private static final long HOST_GRANT_BYTES = 1 << 20;

  private static final long GPU_GRANT_BYTES = 32 << 20;
  private static final long SMALLEST_GRANT_BYTES = 4096;

  /// The most grants that one WANT asks for.
  public static final int WANTED_GRANTS = 1024;

  public static final int STREAMS = 16_384;
  public static final int PREPARED_PUTS = 8192;
  public static final int QUEUED_PUTS = 65_536;
  public static final int OFFERS_PER_STREAM = 1024;

  /// The keys that a stream remembers of puts which failed, and may have arrived.
  public static final int FAILED_KEYS = 65_536;

  /// The bytes of frames that may wait for a peer to read them.
  public static final long BACKLOG_BYTES = 256 << 20;

  /// A transfer's id holds its slot in these low bits, under a sequence number.
  public static final int SLOT_BITS = 15;

  public static final int SLOTS = 1 << SLOT_BITS;

  /// Past this many offers a stream may have only one, so that every stream can get a slot.
  public static final int SHARED_SLOTS = SLOTS - STREAMS - PREPARED_PUTS;

  private static final int DESCRIPTION_BYTES = FRAME_BYTES / 2;

  /// For transfers that serve an operation with a deadline of its own.
  public static final TransferOptions NO_DEADLINE =
      TransferOptions.within(ChronoUnit.FOREVER.getDuration());

  private Limits() {}

  public static int slotOf(long id) {
    return (int) id & (SLOTS - 1);
  }

  /// The size of the grant for a tensor, or 0 if there is none.
  public static long grantFor(long bytes, boolean onGpu) {
    if (bytes <= 0 || bytes > (onGpu ? GPU_GRANT_BYTES : HOST_GRANT_BYTES)) {
      return 0;
    }
    long unit = Math.clamp(Long.highestOneBit(bytes - 1) << 1, SMALLEST_GRANT_BYTES, 2L << 20);
    return Math.ceilDiv(bytes, unit) * unit;
  }

  public static void checkName(String what, String name) {
    if (name.length() > NAME_BYTES / 3 && utf8Length(name) > NAME_BYTES) {
      throw new IllegalArgumentException(what + " is longer than " + NAME_BYTES + " bytes");
    }
  }

  public static void checkAttributes(Map<String, String> attributes) {
    long bytes = sizeOf(attributes);
    if (bytes > ATTRIBUTE_BYTES) {
      throw new IllegalArgumentException(
          "attributes take " + bytes + " bytes, over the limit of " + ATTRIBUTE_BYTES);
    }
  }

  /// What attributes take on the wire, without their count.
  public static long sizeOf(Map<String, String> attributes) {
    if (attributes.isEmpty()) {
      return 0;
    }
    long bytes = 0;
    for (Map.Entry<String, String> entry : attributes.entrySet()) {
      bytes += 2L * Integer.BYTES + utf8Length(entry.getKey()) + utf8Length(entry.getValue());
    }
    return bytes;
  }

  /// Checks that these tensors can go in one message, and returns their size.
  public static long checkTensors(TensorSpec[] specs) {
    if (specs.length > MESSAGE_TENSORS) {
      throw new IllegalArgumentException(
          "a message holds at most " + MESSAGE_TENSORS + " tensors, not " + specs.length);
    }
    long bytes = 0;
    long description = 0;
    for (TensorSpec spec : specs) {
      checkName("a tensor's name", spec.name());
      description +=
          8 + 8L * spec.shape().rank() + (specs.length > 1 ? utf8Length(spec.name()) : 0);
      bytes += spec.byteSize();
      if (bytes > MESSAGE_BYTES || description > DESCRIPTION_BYTES) {
        throw new IllegalArgumentException(
            "a message holds at most "
                + MESSAGE_BYTES
                + " bytes, with "
                + DESCRIPTION_BYTES
                + " bytes of names and shapes");
      }
    }
    return bytes;
  }

  /// Text from a peer, cut short and unable to forge a log line or a terminal escape.
  public static String printable(String text) {
    StringBuilder safe = new StringBuilder();
    text.codePoints()
        .limit(TEXT_CHARS)
        .forEach(c -> safe.appendCodePoint(isUnprintable(c) ? '?' : c));
    return safe.toString();
  }

  private static boolean isUnprintable(int c) {
    int type = Character.getType(c);
    return type == Character.CONTROL
        || type == Character.FORMAT
        || type == Character.LINE_SEPARATOR
        || type == Character.PARAGRAPH_SEPARATOR;
  }

  private static int utf8Length(String text) {
    return ByteBufUtil.utf8Bytes(text);
  }
}
