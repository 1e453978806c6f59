package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.engine.transfer.Attachment;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.util.function.UnaryOperator;

/// Counts the offers that name a grant, on the pipes that it taps.
final class WriteCounter implements UnaryOperator<Pipe> {
  int writes;

  @Override
  public Pipe apply(Pipe pipe) {
    return TappedPipe.watching(
        pipe,
        (type, frame) -> {
          if (type == FrameType.OFFER) {
            frame.i64();
            frame.i64();
            writes += new OfferFrame.Reader().read(frame).attachment() == Attachment.WRITE ? 1 : 0;
          }
          return true;
        });
  }
}
