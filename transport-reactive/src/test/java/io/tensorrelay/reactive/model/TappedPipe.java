package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Pipe;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayDeque;
import java.util.List;
import java.util.function.Function;

/// A pipe that sends what `tap` makes of each frame, which it is given without its length.
final class TappedPipe implements Pipe {
  private final Pipe pipe;
  private final Function<byte[], List<byte[]>> tap;
  private final ArrayDeque<ByteBuffer> unsent = new ArrayDeque<>();

  TappedPipe(Pipe pipe, Function<byte[], List<byte[]>> tap) {
    this.pipe = pipe;
    this.tap = tap;
  }

  /// A pipe that shows each frame to `handler`, and sends it unchanged.
  static Pipe watching(Pipe pipe, FrameDecoder.Handler handler) {
    FrameDecoder decoder = new FrameDecoder(Limits.FRAME_BYTES, handler);
    return new TappedPipe(
        pipe,
        body -> {
          decoder.feed(framed(body));
          return List.of(body);
        });
  }

  /// Takes everything, so it is always given whole frames.
  @Override
  public int write(byte[] bytes, int offset, int length) {
    ByteBuffer frames = ByteBuffer.wrap(bytes, offset, length).order(ByteOrder.LITTLE_ENDIAN);
    while (frames.hasRemaining()) {
      byte[] body = new byte[frames.getInt()];
      frames.get(body);
      tap.apply(body).forEach(this::send);
    }
    return length;
  }

  private void send(byte[] body) {
    unsent.add(framed(body));
    drain();
  }

  private static ByteBuffer framed(byte[] body) {
    return ByteBuffer.allocate(Integer.BYTES + body.length)
        .order(ByteOrder.LITTLE_ENDIAN)
        .putInt(body.length)
        .put(body)
        .flip();
  }

  private void drain() {
    for (ByteBuffer frame; (frame = unsent.peek()) != null; unsent.remove()) {
      int written =
          pipe.write(frame.array(), frame.arrayOffset() + frame.position(), frame.remaining());
      if (frame.position(frame.position() + written).hasRemaining()) {
        return;
      }
    }
  }

  @Override
  public void flush() {
    drain();
    pipe.flush();
  }

  @Override
  public int read(FrameDecoder decoder) {
    return pipe.read(decoder);
  }

  @Override
  public void discard() {
    pipe.discard();
  }

  @Override
  public boolean isSocket() {
    return pipe.isSocket();
  }

  @Override
  public boolean prepareToPark(boolean wantsRoom) {
    return unsent.isEmpty() && pipe.prepareToPark(wantsRoom);
  }

  @Override
  public void unparked() {
    pipe.unparked();
  }

  @Override
  public boolean hasEnded() {
    return pipe.hasEnded();
  }

  @Override
  public void endOutput(boolean drain) {
    pipe.endOutput(drain);
  }

  @Override
  public void close() {
    pipe.close();
  }

  @Override
  public void onInput(Runnable action) {
    pipe.onInput(action);
  }
}
