package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.Pipe;
import io.tensorrelay.reactive.support.Damage;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;

/// A pipe that now and then damages, drops, repeats or replays a frame.
final class SpoiledPipe implements Pipe {
  private final Pipe pipe;
  private final SplittableRandom random;
  private final int oneIn;
  private final List<byte[]> seen = new ArrayList<>();

  SpoiledPipe(Pipe pipe, SplittableRandom random, int oneIn) {
    this.pipe = pipe;
    this.random = random;
    this.oneIn = oneIn;
  }

  /// Takes everything, so it is always given whole frames.
  @Override
  public int write(byte[] bytes, int offset, int length) {
    ByteBuffer frames = ByteBuffer.wrap(bytes, offset, length).order(ByteOrder.LITTLE_ENDIAN);
    while (frames.hasRemaining()) {
      byte[] body = new byte[frames.getInt()];
      frames.get(body);
      seen.add(body);
      (random.nextInt(oneIn) == 0 ? spoil(body) : List.of(body)).forEach(this::send);
    }
    return length;
  }

  private List<byte[]> spoil(byte[] body) {
    byte[] earlier = seen.get(random.nextInt(seen.size()));
    return switch (random.nextInt(8)) {
      case 0 -> List.of();
      case 1 -> List.of(body, body);
      case 2 -> List.of(earlier, body);
      case 3 -> List.of(Damage.of(earlier, 128, random), body);
      case 4 -> {
        // The same transfer or stream, under another frame's type.
        byte[] retyped = body.clone();
        retyped[0] = earlier[0];
        yield random.nextBoolean() ? List.of(retyped, body) : List.of(body, retyped);
      }
      default -> List.of(Damage.of(body, 128, random));
    };
  }

  private void send(byte[] body) {
    byte[] frame =
        ByteBuffer.allocate(Integer.BYTES + body.length)
            .order(ByteOrder.LITTLE_ENDIAN)
            .putInt(body.length)
            .put(body)
            .array();
    pipe.write(frame, 0, frame.length);
  }

  @Override
  public void flush() {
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
    return pipe.prepareToPark(wantsRoom);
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
