package io.tensorrelay.benchmarks.jmh;

import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.nio.ByteBuffer;

/// A pipe into a buffer, so that the codec is measured without a ring or a socket.
final class BufferPipe implements Pipe {
  private final ByteBuffer buffer;

  BufferPipe(ByteBuffer buffer) {
    this.buffer = buffer;
  }

  @Override
  public int write(byte[] bytes, int offset, int length) {
    buffer.put(bytes, offset, length);
    return length;
  }

  @Override
  public int read(FrameDecoder decoder) {
    var _ = decoder.feed(buffer.flip());
    return buffer.position();
  }

  @Override
  public void flush() {}

  @Override
  public void discard() {}

  @Override
  public boolean isSocket() {
    return false;
  }

  @Override
  public boolean prepareToPark(boolean wantsRoom) {
    return true;
  }

  @Override
  public void unparked() {}

  @Override
  public boolean hasEnded() {
    return true;
  }

  @Override
  public void endOutput(boolean drain) {}

  @Override
  public void close() {}

  @Override
  public void onInput(Runnable action) {}
}
