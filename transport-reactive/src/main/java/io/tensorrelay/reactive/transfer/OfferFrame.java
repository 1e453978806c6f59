package io.tensorrelay.reactive.transfer;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.route.PullRoute;
import io.tensorrelay.reactive.route.Route;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.TensorSpec;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// The description in an OFFER: how the sender writes it, and what the receiver reads.
///
/// @param element whether it is an element of `send`, after whose loss a named stream must stop
/// @param devices where the sender has each tensor, which decides its route
@SuppressWarnings("ArrayRecordComponent") // Read once and never compared; lists would cost heap.
record OfferFrame(
    boolean element,
    String key,
    String requestId,
    Map<String, String> attributes,
    TensorSpec[] specs,
    Device[] devices,
    long bytes,
    Carriage carriage) {

  /// Where the largest tensor is, whose transport stands for the message's.
  Device mainDevice() {
    int largest = Parcel.largest(specs);
    return largest < 0 ? Device.cpu() : devices[largest];
  }

  /// Starts the OFFER of a put. What its carriage adds is for the caller to write.
  static FrameWriter write(Wiring wiring, Put put, Carriage carriage) {
    Parcel parcel = put.parcel;
    FrameWriter out =
        wiring
            .begin(FrameType.OFFER, put.id())
            .i64(put.outbox().number)
            .flag(put.kind.isElement())
            .string(put.key)
            .string(put.kind == Put.Kind.PREPARED ? put.outbox().name : "")
            .attributes(parcel.attributes)
            .i32(parcel.specs.length);
    for (int part = 0; part < parcel.specs.length; part++) {
      out.spec(parcel.specs[part]).i32(parcel.device(part).index() + 1);
    }
    return out.code(carriage);
  }

  /// Starts the OFFER of a put that has a credit, with its location or its bytes if the route
  /// allows. A location is lent, as [Put#loan].
  static FrameWriter writeCarrying(Wiring wiring, Put put) {
    if (put.parcel.leases.length == 1 && put.bytes() > 0 && !put.parcel.span(0).isScattered()) {
      Span source = put.parcel.span(0);
      Region region = source.region();
      Route route = wiring.routes().of(region.device());
      try {
        if (route instanceof PullRoute pull
            && route.readsInPlace(source)
            && wiring.outLane() != null) {
          put.loan = pull.lend(region);
          return write(wiring, put, Carriage.LOCATION).i64(put.loan).i64(source.offset());
        }
        if (put.bytes() <= Limits.INLINE_BYTES
            && !region.device().isGpu()
            && route.inlines(source)) {
          return write(wiring, put, Carriage.INLINE)
              .payload(region.segment(), source.offset(), (int) put.bytes());
        }
      } catch (NativeFailureException | IllegalStateException e) {
        // The first chunk meets the same failure, and fails the put in the usual way.
        return write(wiring, put, Carriage.NONE);
      }
    }
    return write(wiring, put, Carriage.NONE);
  }

  /// Reads the offers of one link. A stream repeats one description, which is then parsed once.
  static final class Reader {
    private byte[] lastBytes = {};
    private @Nullable OfferFrame last;

    /// Reads from after the stream number up to what the carriage adds.
    OfferFrame read(FrameReader frame) {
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
    Carriage carriage = frame.code(Carriage.ALL);
    ProtocolException.check(
        carriage == Carriage.NONE || (specs.length == 1 && bytes > 0),
        "only one tensor with bytes can ride in its offer");
    ProtocolException.check(
        carriage != Carriage.INLINE || bytes <= Limits.INLINE_BYTES,
        "an inline payload is over its limit");
    return new OfferFrame(element, key, requestId, attributes, specs, devices, bytes, carriage);
  }
}
