package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Device;

/// The chunks that follow an offer unasked, while it has nowhere to land. For the loop.
///
/// They are skipped and never kept, so they take no memory and hold up no other stream.
final class EarlyChunks {
  private final ChannelTable channels;
  private final Device[] sources;
  private ParkReason putOff = ParkReason.BEHIND;
  private boolean skipped;

  EarlyChunks(OpenOffers link, OfferFrame offer) {
    this.channels = link.channels();
    this.sources = offer.devices();
    // A repeated key is answered at once, which chunks on their way do not allow.
    ProtocolException.check(offer.key().isEmpty(), "an offer with a key has early chunks");
    for (Device source : sources) {
      ProtocolException.check(
          link.takesEarlyChunks() && channels.skipsChunksFrom(source),
          "this link cannot take early chunks");
    }
  }

  /// Whether they can no longer count, even if the offer is admitted.
  boolean areSkipped() {
    return skipped;
  }

  /// Whether a PARK can wait until the first chunk, since memory may be found before that.
  /// Otherwise the chunks are given up.
  boolean putsOff(ParkReason reason, boolean isBrief) {
    putOff = reason;
    skipped |= !isBrief;
    return !skipped;
  }

  ParkReason reasonPutOff() {
    return putOff;
  }

  /// Passes over the chunk whose frame is being read.
  void skip(FrameReader frame) {
    skipped = true;
    int part = frame.count(sources.length - 1);
    var _ = frame.i64();
    long bytes = frame.i64();
    ProtocolException.check(
        bytes > 0 && bytes <= Limits.EARLY_CHUNK_BYTES, "an early chunk's size is out of range");
    channels.of(Direction.usualFrom(sources[part])).skip(bytes, frame);
  }
}
