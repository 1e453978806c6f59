package io.tensorrelay.reactive.engine.shm;

import io.tensorrelay.reactive.engine.wire.Doorbell;
import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.Pipe;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.nio.ByteBuffer;

/// A pipe through two [Lane]s, with a doorbell for a parked peer.
///
/// A side that parks stores its flag, fences, and looks again. A side that makes data or room
/// stores its position, fences, and looks at the flag. One of them must see the other.
public final class RingPipe implements Pipe {
  private final Lane out;
  private final Lane in;
  private final ByteBuffer outRing;
  private final ByteBuffer inRing;
  private final Doorbell bell;

  /// Of each ring, and a power of two.
  private final int capacity;

  private long written;
  private long published;
  private long peerRead;
  private long read;
  private long readPublished;

  public RingPipe(Lane out, Lane in, Doorbell bell) {
    this.out = out;
    this.in = in;
    this.outRing = out.ring();
    this.inRing = in.ring();
    this.bell = bell;
    this.capacity = outRing.capacity();
  }

  @Override
  public int write(byte[] bytes, int offset, int length) {
    if (room() < length) {
      peerRead = out.get(Lane.READ);
      ProtocolException.check(
          peerRead <= written && room() >= 0, "the ring's read position is impossible");
    }
    int taken = (int) Math.min(length, room());
    int at = (int) (written & (capacity - 1));
    int first = Math.min(taken, capacity - at);
    outRing.put(at, bytes, offset, first);
    if (first < taken) {
      outRing.put(0, bytes, offset + first, taken - first);
    }
    written += taken;
    return taken;
  }

  @Override
  public void flush() {
    if (published != written) {
      published = written;
      out.setFenced(Lane.WRITTEN, written);
      wake(out, Lane.READER_PARKED);
    }
  }

  @Override
  public int read(FrameDecoder decoder) {
    long available = in.get(Lane.WRITTEN) - read;
    if (available == 0) {
      return 0;
    }
    ProtocolException.check(
        available > 0 && available <= capacity, "the ring's write position is impossible");
    int at = (int) (read & (capacity - 1));
    inRing.limit((int) Math.min(capacity, at + available)).position(at);
    decoder.feed(inRing);
    int consumed = inRing.position() - at;
    advance(read + consumed);
    return consumed;
  }

  @Override
  public void discard() {
    advance(in.get(Lane.WRITTEN));
  }

  /// Publishes room a quarter of the ring at a time. A writer waits only when all of it is full.
  private void advance(long position) {
    read = position;
    if (read - readPublished >= capacity / 4) {
      readPublished = read;
      in.setFenced(Lane.READ, read);
      wake(in, Lane.WRITER_PARKED);
    }
  }

  private void wake(Lane lane, long flag) {
    if (lane.get(flag) != 0) {
      lane.setFenced(flag, 0);
      bell.ring();
    }
  }

  private long room() {
    return capacity - (written - peerRead);
  }

  @Override
  public boolean prepareToPark(boolean wantsRoom) {
    in.setFenced(Lane.READER_PARKED, 1);
    if (wantsRoom) {
      out.setFenced(Lane.WRITER_PARKED, 1);
      if (written - out.get(Lane.READ) < capacity) {
        return false;
      }
    }
    return in.get(Lane.WRITTEN) == read;
  }

  @Override
  public void unparked() {
    in.set(Lane.READER_PARKED, 0);
    out.set(Lane.WRITER_PARKED, 0);
  }

  @Override
  public boolean isSocket() {
    return false;
  }

  @Override
  public void onInput(Runnable action) {
    bell.onInput(action);
  }

  @Override
  public boolean hasEnded() {
    return bell.hasEnded() && in.get(Lane.WRITTEN) == read;
  }

  @Override
  public void endOutput(boolean drain) {
    bell.endOutput(drain);
  }

  @Override
  public void close() {
    bell.close();
  }
}
