package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import java.util.function.Supplier;

/// Tells a stream's sender how many offers it may have made in all. For the loop.
final class Advertiser {
  private final FrameWriter out;
  private final long number;

  /// Offers that were emitted or dropped. The limit is this plus the subscriber's demand. What an
  /// earlier link brought counts against the demand, so this may be negative.
  private long retired;

  private long advertised;
  private boolean advertisedSubscriber;
  private boolean spoken;

  /// Starts for a stream of this number, whose inbox holds `held` messages of an earlier link.
  Advertiser(FrameWriter out, long number, int held) {
    this.out = out;
    this.number = number;
    this.retired = -held;
  }

  void onRetired() {
    retired++;
  }

  /// Notes a message that has come back, and takes up demand again.
  void onKept() {
    retired--;
  }

  /// Writes a LIMIT frame, if there is news. `interest` is that of a subscriber.
  void advertise(long demand, boolean subscribed, Supplier<Interest> interest) {
    long wanted = Math.min(demand, Long.MAX_VALUE - Math.max(0, retired));
    long limit = Math.max(0, retired + wanted);
    if (subscribed != advertisedSubscriber || (subscribed && limit > advertised)) {
      spoken = true;
      advertised = limit;
      advertisedSubscriber = subscribed;
      out.begin(FrameType.LIMIT, number)
          .i64(limit)
          .code(subscribed ? interest.get() : Interest.NONE)
          .end();
    }
  }

  /// Writes a LIMIT frame that allows nothing, unless there has been one.
  void mentionSubscriber() {
    if (!spoken) {
      out.begin(FrameType.LIMIT, number).i64(0).flag(true).end();
    }
  }
}
