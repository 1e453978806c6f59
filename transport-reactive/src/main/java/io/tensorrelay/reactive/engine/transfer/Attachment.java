package io.tensorrelay.reactive.engine.transfer;

/// What an OFFER holds besides its description, in the order of the wire codes.
public enum Attachment {
  /// Nothing: the bytes follow in chunks, after an ACCEPT.
  NONE,
  /// Where to copy the bytes from.
  LOCATION,
  /// The bytes.
  INLINE,
  /// Where the bytes lie, which the receiver may copy or borrow. It outlasts a PARK.
  LOAN,
  /// The grant that the sender writes the bytes into. It outlasts a PARK, and COMMIT always
  /// follows.
  WRITE,
  /// Nothing, but the chunks follow at once. They count unless a PARK comes before the ACCEPT.
  EARLY;

  static final Attachment[] ALL = values();
}
