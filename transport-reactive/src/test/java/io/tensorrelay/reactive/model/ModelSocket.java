package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayDeque;
import java.util.Queue;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/// A channel that behaves as `tcp` does, over any pipe. Its chunks are small and ride in their
/// frames, and it lets go of them when `progress` allows.
final class ModelSocket implements Channel {
  private static final long CHUNK_BYTES = 16 << 10;
  private static final long LARGEST_BYTES = 512 << 10;

  private final ChannelContext context;
  private final BooleanSupplier progress;
  private final Staging staging;
  private final Queue<CopyListener> unwritten = new ArrayDeque<>();

  ModelSocket(ChannelContext context, BooleanSupplier progress) {
    this.context = context;
    this.progress = progress;
    this.staging =
        new Staging(context.memories().pool(Device.cpu()), false, context.loop(), _ -> {});
    // Only the small slots, which fit in a frame.
    var _ = staging.makeReserve();
  }

  @Override
  public Mover mover() {
    return Mover.SENDER_WRITES;
  }

  @Override
  public boolean reaches(Span source) {
    return !source.isOnGpu() && !source.isScattered();
  }

  @Override
  public Staging staging() {
    return staging;
  }

  @Override
  public long maxChunkBytes(Span source) {
    return source.bytes() > LARGEST_BYTES ? LARGEST_BYTES : CHUNK_BYTES;
  }

  @Override
  public boolean hasRoom() {
    return unwritten.size() < 2;
  }

  @Override
  public void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    header.get().payload(source.segment(), 0, (int) source.bytes()).end();
    unwritten.add(listener);
  }

  @Override
  public void receive(Span destination, FrameReader frame, CopyListener listener) {
    MemorySegment bytes = Arena.ofAuto().allocate(destination.bytes());
    frame.payload(bytes, 0, (int) destination.bytes());
    context
        .memories()
        .copier()
        .copy(destination, new Span(new Region(bytes, null), 0, bytes.byteSize()), listener);
  }

  @Override
  public boolean canSkip() {
    return true;
  }

  @Override
  public void skip(long bytes, FrameReader frame) {}

  @Override
  public int poll() {
    if (unwritten.isEmpty() || !progress.getAsBoolean()) {
      return 0;
    }
    unwritten.remove().onCopied(null);
    return 1;
  }

  @Override
  public boolean isBusy() {
    return !unwritten.isEmpty();
  }

  @Override
  public void close() {
    staging.close();
  }
}
