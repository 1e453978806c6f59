package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.engine.transfer.Attachment;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.util.HashMap;
import java.util.Map;
import java.util.function.UnaryOperator;

/// Counts what comes of the offers with early chunks, on the two pipes of a pair.
final class EarlyCounter implements UnaryOperator<Pipe> {
  int kept;
  int sentAgain;

  private record Transfer(int sender, long id) {}

  /// Whether each has been parked.
  private final Map<Transfer, Boolean> early = new HashMap<>();

  private int pipes;

  @Override
  public Pipe apply(Pipe pipe) {
    int side = pipes++;
    return TappedPipe.watching(pipe, (type, frame) -> onFrame(side, type, frame));
  }

  private boolean onFrame(int side, FrameType type, FrameReader frame) {
    switch (type) {
      case OFFER -> {
        Transfer transfer = new Transfer(side, frame.i64());
        frame.i64();
        if (new OfferFrame.Reader().read(frame).attachment() == Attachment.EARLY) {
          early.put(transfer, false);
        }
      }
      case PARK -> early.replace(new Transfer(1 - side, frame.i64()), true);
      case ACCEPT -> {
        Boolean parked = early.remove(new Transfer(1 - side, frame.i64()));
        kept += parked != null && !parked ? 1 : 0;
        sentAgain += parked != null && parked ? 1 : 0;
      }
      default -> {}
    }
    return true;
  }
}
