package io.tensorrelay.reactive.transfer;

import io.tensorrelay.reactive.wire.FrameType;
import org.jspecify.annotations.Nullable;

/// Tells a stream's sender how many offers it may have made in all. For the loop.
final class Advertiser {
  private final Wiring wiring;
  private long number;
  private boolean joined;

  /// Offers that were emitted or dropped. The limit is this plus the subscriber's demand. What an
  /// earlier link passed on counts against the demand, so this may be negative.
  private long retired;

  private long advertised;
  private boolean advertisedSubscriber;
  private boolean spoken;

  Advertiser(Wiring wiring, long number, boolean joined) {
    this.wiring = wiring;
    this.number = number;
    this.joined = joined;
  }

  void join(long agreed) {
    number = agreed;
    joined = true;
  }

  void onRetired() {
    retired++;
  }

  /// Notes a message that has come back, and takes up demand again.
  void onKept() {
    retired--;
  }

  /// Writes a LIMIT frame, if there is news.
  void advertise(@Nullable Delivery<?> subscriber) {
    boolean subscribed = subscriber != null;
    long wanted =
        subscriber == null
            ? 0
            : Math.min(subscriber.demand(), Long.MAX_VALUE - Math.max(0, retired));
    long limit = Math.max(0, retired + wanted);
    if (joined && (subscribed != advertisedSubscriber || (subscribed && limit > advertised))) {
      spoken = true;
      advertised = limit;
      advertisedSubscriber = subscribed;
      wiring.begin(FrameType.LIMIT, number).i64(limit).flag(subscribed).end();
    }
  }

  /// Writes a LIMIT frame that allows nothing, unless there has been one.
  void mentionSubscriber() {
    if (!spoken) {
      wiring.begin(FrameType.LIMIT, number).i64(0).flag(true).end();
    }
  }
}
