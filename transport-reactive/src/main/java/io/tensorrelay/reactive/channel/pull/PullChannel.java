package io.tensorrelay.reactive.channel.pull;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// A channel on which the receiver copies straight out of the sender's memory.
///
/// Pages and strided views are tensors with a layout of equal runs. The channel sends the layout,
/// and the receiver copies from its runs to its own with a kernel or a loop. The first 8,192 runs
/// go ahead, so that the rest are listed while those move. For `nccl` and `tcp` the same copy packs
/// and unpacks the staging slots.
public abstract class PullChannel implements Channel {
  /// A short first list starts the copy, and the rest is passed on while that runs.
  private static final int FIRST_RUNS = 8192;

  protected final ChannelContext context;

  /// The chunks that the peer has yet to take, by the id of their read.
  private final LongObjectHashMap<Read> reads = new LongObjectHashMap<>();

  private long nextRead;
  private @Nullable Cause stopped;

  private record Read(long key, CopyListener listener) {}

  protected PullChannel(ChannelContext context) {
    this.context = context;
  }

  protected final boolean isStopped() {
    return stopped != null;
  }

  /// Lets the peer read a region, and returns the key that names it. It may write a frame.
  protected abstract long exposeRegion(Region source);

  /// Fills `destination` from the peer's region with this key. Key and location are untrusted.
  protected abstract void pull(long key, Location where, Span destination, CopyListener listener);

  @Override
  public final Mover mover() {
    return Mover.RECEIVER_READS;
  }

  @Override
  public final long expose(Span source) {
    return reaches(source) ? exposeRegion(source.region()) : NO_KEY;
  }

  @Override
  public final void read(long key, long offset, Span destination, CopyListener listener) {
    pull(key, new Location(offset, null, 0), destination, listener);
  }

  /// Part of a peer's region as one of its own, which on the host is read-only.
  protected final Span viewOf(Region whole, long offset, long bytes) {
    Memories memories = context.memories();
    Region part =
        whole.device().isGpu()
            ? new Region(whole.device(), whole.address() + offset, bytes, memories.gpu())
            : new Region(
                whole.segment().asSlice(offset, bytes).asReadOnly(),
                memories.hasGpu() ? memories.gpu() : null);
    return new Span(part, 0, bytes);
  }

  /// A chunk's frame may list its runs, so frames that the peer has not read are what to bound.
  @Override
  public final boolean hasRoom() {
    return context.out().backlog() < Limits.FRAME_BYTES;
  }

  @Override
  public final long maxChunkBytes(Span source) {
    return source.bytesInRuns(source.skip() == 0 ? FIRST_RUNS : Location.MAX_RUNS);
  }

  @Override
  public final void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    long key = exposeRegion(source.region());
    long id = nextRead++;
    reads.put(id, new Read(key, listener));
    Location.write(header.get().i64(id).i64(key), source).end();
  }

  @Override
  public final void receive(Span destination, FrameReader frame, CopyListener listener) {
    long id = frame.i64();
    pull(
        frame.i64(),
        Location.read(frame),
        destination,
        CopyListener.before(
            listener,
            failure -> {
              context.begin(FrameType.TAKEN).i64(id).end();
              listener.onCopied(failure);
            }));
  }

  @Override
  public void onFrame(FrameType type, FrameReader frame) {
    ProtocolException.check(type == FrameType.TAKEN, "a frame does not belong to this transport");
    Read read = reads.remove(frame.i64());
    if (read == null) {
      throw new ProtocolException("TAKEN names no chunk");
    }
    conceal(read.key());
    read.listener().onCopied(null);
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    stopped = cause;
    if (!needsPeerToLetGo()) {
      failReads();
    }
  }

  @Override
  public void onPeerLetGo() {
    failReads();
  }

  private void failReads() {
    List<Read> open = List.copyOf(reads.values());
    reads.clear();
    for (Read read : open) {
      conceal(read.key());
      read.listener().onCopied(stopped);
    }
  }
}
