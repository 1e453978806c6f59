package io.tensorrelay.reactive.channel;

import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.Writes;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.tensor.Span;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// A mapped channel on which a chunk that the peer cannot map follows its frame on the socket.
record MappedOrSocket(Channel mapped, Channel socket) implements Channel {
  @Override
  public Mover mover() {
    return mapped.mover();
  }

  @Override
  public boolean reaches(Span source) {
    return mapped.reaches(source);
  }

  @Override
  public Staging staging() {
    return mapped.staging();
  }

  @Override
  public boolean inlines(Span source) {
    return true;
  }

  @Override
  public long maxChunkBytes(Span source) {
    return mapped.maxChunkBytes(source);
  }

  @Override
  public long maxChunkBytesInto(Span destination) {
    return socket.maxChunkBytesInto(destination);
  }

  @Override
  public boolean hasRoom() {
    return mapped.hasRoom() && socket.hasRoom();
  }

  @Override
  public void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    // Only a staging slot that found no room in shared memory gets here unmapped.
    boolean follows = !mapped.reaches(source);
    (follows ? socket : mapped).send(source, () -> header.get().flag(follows), listener);
  }

  @Override
  public void receive(Span destination, FrameReader frame, CopyListener listener) {
    (frame.flag() ? socket : mapped).receive(destination, frame, listener);
  }

  @Override
  public @Nullable Writes writes() {
    return mapped.writes();
  }

  @Override
  public void onFrame(FrameType type, FrameReader frame) {
    mapped.onFrame(type, frame);
  }

  @Override
  public void retire(Slab slab) {
    mapped.retire(slab);
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    mapped.stop(cause, orderly);
    socket.stop(cause, orderly);
  }

  @Override
  public boolean hasLetGo() {
    return mapped.hasLetGo();
  }

  @Override
  public void onPeerLetGo() {
    mapped.onPeerLetGo();
  }

  @Override
  public void close() {
    mapped.close();
    socket.close();
  }
}
