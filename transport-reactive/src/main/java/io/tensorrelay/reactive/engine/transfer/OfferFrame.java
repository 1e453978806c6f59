package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.TensorSpec;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// The description in an OFFER: how the sender writes it, and what the receiver reads.
///
/// @param element whether it is an element of `send`, after whose loss a named stream must stop
/// @param devices where the sender has each tensor, which decides its channel
@SuppressWarnings("ArrayRecordComponent") // Read once and never compared; lists would cost heap.
public record OfferFrame(
    boolean element,
    String key,
    String requestId,
    Map<String, String> attributes,
    TensorSpec[] specs,
    Device[] devices,
    long bytes,
    Attachment attachment) {

  /// Writes what follows the stream number. What the attachment adds is for the caller to write.
  public static FrameWriter write(
      FrameWriter out,
      boolean element,
      String key,
      String requestId,
      LeasedTensors tensors,
      Attachment attachment) {
    out.flag(element)
        .string(key)
        .string(requestId)
        .attributes(tensors.attributes())
        .i32(tensors.count());
    for (int part = 0; part < tensors.count(); part++) {
      out.spec(tensors.specs()[part]).i32(tensors.device(part).index() + 1);
    }
    return out.code(attachment);
  }

  /// Reads the offers of one link. A stream repeats one description, which is then parsed once.
  public static final class Reader {
    private byte[] lastBytes = {};
    private @Nullable OfferFrame last;

    /// Reads from after the stream number up to what the attachment adds.
    public OfferFrame read(FrameReader frame) {
      if (last == null || !frame.skipIf(lastBytes)) {
        int start = frame.mark();
        last = parse(frame);
        lastBytes = frame.since(start);
      }
      return last;
    }
  }

  private static OfferFrame parse(FrameReader frame) {
    boolean element = frame.flag();
    String key = frame.name();
    String requestId = frame.name();
    Map<String, String> attributes = frame.attributes();
    TensorSpec[] specs = new TensorSpec[frame.count(Limits.MESSAGE_TENSORS)];
    Device[] devices = new Device[specs.length];
    long bytes = 0;
    for (int part = 0; part < specs.length; part++) {
      specs[part] = frame.spec();
      int device = frame.count(Short.MAX_VALUE);
      devices[part] = device == 0 ? Device.cpu() : Device.cuda(device - 1);
      bytes += specs[part].byteSize();
      ProtocolException.check(bytes <= Limits.MESSAGE_BYTES, "a message is over the size limit");
    }
    Attachment attachment = frame.code(Attachment.ALL);
    ProtocolException.check(
        attachment == Attachment.NONE
            || (bytes > 0 && (specs.length == 1 || attachment == Attachment.EARLY)),
        "only one tensor with bytes can ride in its offer");
    ProtocolException.check(
        attachment != Attachment.INLINE || bytes <= Limits.INLINE_BYTES,
        "an inline payload is over its limit");
    return new OfferFrame(element, key, requestId, attributes, specs, devices, bytes, attachment);
  }
}
