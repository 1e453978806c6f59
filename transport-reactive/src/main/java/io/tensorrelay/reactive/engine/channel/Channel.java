package io.tensorrelay.reactive.engine.channel;

import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Span;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// Moves the bytes of agreed transfers to one peer and from it. For the loop's thread.
///
/// A channel knows nothing of streams, demand or deadlines, and cancels nothing. Every chunk that
/// it is given reaches its listener exactly once, when the channel has let go of its memory.
public interface Channel {
  /// Who copies.
  enum Mover {
    RECEIVER_READS,
    SENDER_WRITES,
    BOTH_POST
  }

  /// Hears once, perhaps at once, what came of [#borrow].
  interface Borrower {
    /// `memory` stays valid until `letGo` runs, which it does once, on any thread.
    void onBorrowed(Span memory, Runnable letGo);

    void onFailed(Cause failure);
  }

  /// What [#expose] returns if the peer cannot read a source on the word of an offer alone.
  long NO_KEY = -1;

  Mover mover();

  /// Whether it can send this memory where it lies. The engine first copies any other into a slot
  /// of [#staging()].
  boolean reaches(Span source);

  /// The slots for sources that it does not reach. Only a channel that reaches all needs none.
  default Staging staging() {
    throw new IllegalStateException(this + " has no staging slots");
  }

  /// The largest chunk that it sends from the start of `source`.
  long maxChunkBytes(Span source);

  /// The largest chunk that it receives into this memory.
  default long maxChunkBytesInto(Span destination) {
    return Long.MAX_VALUE;
  }

  /// Whether it will take another chunk now.
  boolean hasRoom();

  /// Starts sending a chunk. `header` begins the CHUNK frame, for the channel to add to and end.
  void send(Span source, Supplier<FrameWriter> header, CopyListener listener);

  /// Starts receiving the chunk whose frame is being read. What the frame holds is untrusted.
  void receive(Span destination, FrameReader frame, CopyListener listener);

  /// Whether it can [#skip], and takes chunks of up to 1 MiB into any memory.
  default boolean canSkip() {
    return false;
  }

  /// Passes over the chunk whose frame is being read, which has nowhere to land.
  default void skip(long bytes, FrameReader frame) {
    throw new ProtocolException("this link cannot take early chunks");
  }

  /// Whether a small host tensor is best carried in its offer.
  default boolean inlines(Span source) {
    return false;
  }

  /// Lets the peer read a contiguous source at once, and returns the key that its offer names its
  /// region by. It may write a frame.
  default long expose(Span source) {
    return NO_KEY;
  }

  /// Ends what [#expose] began.
  default void conceal(long key) {}

  /// Starts filling `destination` from what the peer has exposed. Key and offset are untrusted.
  default void read(long key, long offset, Span destination, CopyListener listener) {
    throw new ProtocolException("this link cannot take a location");
  }

  /// Finds what the peer has exposed, for use where it lies. Key and offset are untrusted.
  default void borrow(long key, long offset, long bytes, Borrower borrower) {
    throw new ProtocolException("this link cannot take a loan");
  }

  /// How a sender writes into the receiver's memory, or null if it cannot.
  default @Nullable Writes writes() {
    return null;
  }

  /// Handles one of the channel's own frames.
  default void onFrame(FrameType type, FrameReader frame) {
    throw new ProtocolException(type + " does not belong to this transport");
  }

  /// Makes progress, and returns how much. An exception fails its link.
  default int poll() {
    return 0;
  }

  /// Whether it must be polled although no frame comes.
  default boolean isBusy() {
    return false;
  }

  /// Says that a pool wants to free a slab.
  default void retire(Slab slab) {}

  /// Stops, because the link is down. `orderly` says that the peer is stopping too.
  default void stop(Cause cause, boolean orderly) {}

  /// After [#stop], whether this side has let go of all the peer's memory.
  default boolean hasLetGo() {
    return true;
  }

  /// Whether the peer reads sources that nothing but their leases keeps alive. Those are then held
  /// until it has let go, even of a link that is down.
  default boolean needsPeerToLetGo() {
    return false;
  }

  /// After [#stop], says that the peer has let go of this side's memory, or exited.
  default void onPeerLetGo() {}

  /// Frees what is left, once no chunk is under way.
  default void close() {}
}
