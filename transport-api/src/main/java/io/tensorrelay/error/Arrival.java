package io.tensorrelay.error;

/// What a failed operation knows about its tensor.
public enum Arrival {
  /// The tensor has not arrived and never will.
  NO,
  /// The tensor had been offered, so the receiver may have it.
  MAYBE,
  /// As [#MAYBE], but the put had a key, so a retry cannot deliver it twice.
  MAYBE_KEYED
}
