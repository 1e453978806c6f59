package io.tensorrelay.reactive.engine.wire;

/// An ordered byte stream to a peer and back, which never blocks. For the loop's thread.
public interface Pipe extends Lifeline {
  /// Takes as many bytes as there is room for, and returns how many.
  int write(byte[] bytes, int offset, int length);

  /// Lets the peer see what was written.
  void flush();

  /// Feeds the decoder what has come, and returns how many bytes it consumed.
  int read(FrameDecoder decoder);

  /// Throws away what has come.
  void discard();

  boolean isSocket();

  /// Asks to be woken for input, and for room if `wantsRoom`. Returns false if that has come.
  boolean prepareToPark(boolean wantsRoom);

  void unparked();
}
