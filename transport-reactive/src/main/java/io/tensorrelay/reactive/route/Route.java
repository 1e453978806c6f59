package io.tensorrelay.reactive.route;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.memory.Slab;
import io.tensorrelay.reactive.memory.Staging;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameDecoder;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.tensor.Span;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// Moves the chunks of agreed transfers to one peer and from it. For the loop's thread.
///
/// A route knows nothing of streams, demand or deadlines. Every chunk that it is given reaches its
/// listener exactly once, and only when the memory is free again.
public abstract class Route {
  protected final RouteContext context;
  private final @Nullable Staging staging;

  protected Route(RouteContext context, @Nullable Staging staging) {
    this.context = context;
    this.staging = staging;
  }

  /// Whether it can send this memory without staging it.
  public abstract boolean readsInPlace(Span source);

  /// The slots for sources that it cannot read in place.
  public final Staging staging() {
    return requireNonNull(staging);
  }

  /// The largest chunk from the start of `source` that it sends in place.
  public abstract long maxChunkBytes(Span source);

  /// The largest chunk that it can receive into this memory.
  public long maxChunkBytesInto(Span destination) {
    return Long.MAX_VALUE;
  }

  /// Whether it will take another chunk now.
  public boolean hasRoom() {
    return true;
  }

  /// Whether a small host payload is best carried in its offer.
  public abstract boolean inlines(Span source);

  /// Announces and sends a chunk. `header` starts the CHUNK frame, for the route to add to and end.
  public abstract void send(Span source, Supplier<FrameWriter> header, CopyListener listener);

  /// Receives the chunk whose frame is being read.
  public abstract void receive(Span destination, FrameReader frame, CopyListener listener);

  /// Gives the route its link's decoder, in case payloads follow frames.
  public void readFrom(FrameDecoder decoder) {}

  /// Handles one of the route's own frames.
  public void onFrame(FrameType type, FrameReader frame) {
    throw new ProtocolException(type + " does not belong to this transport");
  }

  /// Makes progress. An exception means that the route, and so its link, has failed.
  public int poll() {
    return 0;
  }

  public boolean isBusy() {
    return false;
  }

  /// Says that a pool wants to free a slab.
  public void retire(Slab slab) {}

  /// Stops, because the link is down. `orderly` says that the peer is stopping too.
  public abstract void stop(Cause cause, boolean orderly);

  /// After [#stop], whether this side has let go of all the peer's memory.
  public boolean hasLetGo() {
    return true;
  }

  /// Whether the peer may read a source directly until it has let go, even of a link that is down.
  public boolean lendsUntilPeerLetsGo() {
    return false;
  }

  /// After [#stop], says that the peer has let go of this side's memory, or exited.
  public void onPeerLetGo() {}

  /// Frees what is left, once no chunk is under way.
  public void close() {
    if (staging != null) {
      staging.close();
    }
  }
}
