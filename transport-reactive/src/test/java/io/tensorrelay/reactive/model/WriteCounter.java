package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.engine.transfer.Attachment;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.function.UnaryOperator;

/// Counts the offers that name a grant, on the pipes that it taps.
final class WriteCounter implements UnaryOperator<Pipe> {
  int writes;

  private final FrameDecoder decoder =
      new FrameDecoder(
          Limits.FRAME_BYTES,
          (type, frame) -> {
            if (type == FrameType.OFFER) {
              frame.i64();
              frame.i64();
              writes +=
                  new OfferFrame.Reader().read(frame).attachment() == Attachment.WRITE ? 1 : 0;
            }
            return true;
          });

  @Override
  public Pipe apply(Pipe pipe) {
    return new TappedPipe(
        pipe,
        body -> {
          ByteBuffer frame = ByteBuffer.allocate(4 + body.length).order(ByteOrder.LITTLE_ENDIAN);
          decoder.feed(frame.putInt(body.length).put(body).flip());
          return List.of(body);
        });
  }
}
