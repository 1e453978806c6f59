package io.tensorrelay.reactive.transfer;

/// Why a receiver has parked an offer, in the order of the wire codes.
enum Stall {
  NO_SUBSCRIBER("has not subscribed"),
  NO_DEMAND("has not requested more"),
  UNANSWERED("has not fetched or rejected the offer"),
  BUDGET("is over its receive budget"),
  MEMORY("is finding memory for it"),
  BEHIND("has not admitted an earlier tensor");

  static final Stall[] ALL = values();

  final String words;

  Stall(String words) {
    this.words = words;
  }
}
