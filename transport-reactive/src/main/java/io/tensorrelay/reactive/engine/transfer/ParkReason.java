package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.reactive.engine.wire.FrameReader;

/// Why a receiver has parked an offer, in the order of the wire codes.
public enum ParkReason {
  NO_SUBSCRIBER("has not subscribed"),
  NO_DEMAND("has not requested more"),
  UNANSWERED("has not fetched or rejected the offer"),
  BUDGET("is over its receive budget"),
  MEMORY("is finding memory for it"),
  BEHIND("has not admitted an earlier tensor");

  private static final ParkReason[] ALL = values();

  private final String words;

  ParkReason(String words) {
    this.words = words;
  }

  public static ParkReason read(FrameReader frame) {
    return frame.code(ALL);
  }

  /// What the receiver does or has not done, to follow its label. Whether the wait is for the
  /// receiver's application, and so may be long.
  public boolean isStall() {
    return this != MEMORY && this != BEHIND;
  }

  public String words() {
    return words;
  }
}
