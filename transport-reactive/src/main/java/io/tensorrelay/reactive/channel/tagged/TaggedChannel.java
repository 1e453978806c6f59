package io.tensorrelay.reactive.channel.tagged;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.Collected;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The channel of `ucx`: the n-th CHUNK of a direction says that its bytes are sent with the tag n.
///
/// A move that is done on one side may still need that side's polling, for bytes or an answer that
/// its library has buffered. So each side counts its finished moves to the other in TAKEN, and
/// polls until both have finished all.
final class TaggedChannel implements Channel {
  private static final long CHUNK_BYTES = 4 << 20;
  private static final long WINDOW_BYTES = 16 << 20;
  private static final int WINDOW_CHUNKS = 128;

  /// The library copies each smaller tensor of a GPU by itself and waits, which on a busy GPU holds
  /// the loop for a time slice. Staging copies many at once, and does not wait.
  private static final long MIN_GPU_BYTES = 64 << 10;

  /// A peer that closes or dies breaks the network too, but only the socket says which it was.
  private static final long EXPLANATION_NS = 1_000_000_000;

  private final ChannelContext context;
  private final NetworkChannel network;
  private final Registrations registrations;
  private final boolean reachesGpu;
  private final boolean outlivesClose;
  private final long stallNs;
  private final Staging staging;
  private final Staging landing;
  private final Set<Move> moving = new LinkedHashSet<>();
  private final ArrayDeque<Move> awaitingSlot = new ArrayDeque<>();
  private final Count sends = new Count();
  private final Count receives = new Count();
  private long sendingBytes;
  private long progressNs;
  private @Nullable NativeFailureException failure;
  private @Nullable Cause stopped;
  private boolean closed;
  private boolean peerLetGo;

  /// The moves of one direction.
  private static final class Count {
    long lastTag = Probe.TAG;

    /// Those that the peer has not said it has finished.
    int openAtPeer;

    /// Those that this side has finished since its last TAKEN.
    int untold;

    long begin() {
      openAtPeer++;
      return ++lastTag;
    }
  }

  /// One chunk on this side, which runs when the network is done with it.
  private final class Move implements Runnable {
    final Count count;
    final long tag;
    final Span span;
    final CopyListener listener;

    Move(Count count, long tag, Span span, CopyListener listener) {
      this.count = count;
      this.tag = tag;
      this.span = span;
      this.listener = listener;
    }

    @Override
    public void run() {
      moving.remove(this);
      count.untold++;
      sendingBytes -= count == sends ? span.bytes() : 0;
      progressNs = context.loop().nowNs();
      listener.onCopied(null);
    }
  }

  TaggedChannel(
      ChannelContext context,
      NetworkChannel network,
      Registrations registrations,
      boolean reachesGpu,
      boolean outlivesClose,
      long stallNs) {
    Pool pool = context.memories().pool(Device.cpu());
    this.context = context;
    this.network = network;
    this.registrations = registrations;
    this.reachesGpu = reachesGpu;
    this.outlivesClose = outlivesClose;
    this.stallNs = stallNs;
    this.staging = new Staging(pool, false, context.loop(), context.workers());
    this.landing = new Staging(pool, false, context.loop(), context.workers());
  }

  @Override
  public Mover mover() {
    return Mover.BOTH_POST;
  }

  /// On the host only our own memory will do: the owner of any other could free it under the
  /// library.
  @Override
  public boolean reaches(Span span) {
    return !span.isScattered()
        && (span.isOnGpu()
            ? reachesGpu && span.bytes() >= MIN_GPU_BYTES
            : span.region() instanceof Slab || span.region() instanceof Collected);
  }

  @Override
  public Staging staging() {
    return staging;
  }

  @Override
  public boolean inlines(Span source) {
    return true;
  }

  @Override
  public long maxChunkBytes(Span source) {
    return CHUNK_BYTES;
  }

  @Override
  public long maxChunkBytesInto(Span destination) {
    return reaches(destination) ? Long.MAX_VALUE : landing.slotBytes();
  }

  @Override
  public boolean hasRoom() {
    return sendingBytes < WINDOW_BYTES && sends.openAtPeer < WINDOW_CHUNKS;
  }

  @Override
  public void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    if (stopped != null) {
      listener.onCopied(stopped);
      return;
    }
    header.get().end();
    sendingBytes += source.bytes();
    start(new Move(sends, begin(sends), source, listener));
  }

  @Override
  public void receive(Span destination, FrameReader frame, CopyListener listener) {
    // Chunks that were being staged come on top of the peer's window.
    ProtocolException.check(
        receives.openAtPeer < 1 << 16 && awaitingSlot.size() + moving.size() < 1 << 16,
        "the peer announces chunks far beyond its window");
    Move move = new Move(receives, begin(receives), destination, listener);
    if (reaches(destination)) {
      start(move);
    } else {
      awaitingSlot.add(move);
    }
  }

  private long begin(Count direction) {
    if (!isBusy()) {
      progressNs = context.loop().nowNs();
    }
    return direction.begin();
  }

  private void start(Move move) {
    moving.add(move);
    if (failure != null) {
      return;
    }
    long registration = registrations.of(move.span.region());
    try {
      if (move.count == sends) {
        network.send(move.tag, move.span, registration, move);
      } else {
        network.receive(move.tag, move.span, registration, move);
      }
    } catch (NativeFailureException e) {
      fail(e);
    }
  }

  private Move throughSlot(Move move) {
    Span slot = landing.take(move.span.bytes());
    Copier copier = context.memories().copier();
    return new Move(
        receives, move.tag, slot, landing.copyOutAfter(slot, move.span, copier, move.listener));
  }

  @Override
  public void onFrame(FrameType type, FrameReader frame) {
    ProtocolException.check(type == FrameType.TAKEN, "a frame does not belong to this transport");
    receives.openAtPeer -= frame.count(receives.openAtPeer);
    sends.openAtPeer -= frame.count(sends.openAtPeer);
    if (failure == null) {
      progressNs = context.loop().nowNs();
    }
  }

  @Override
  public int poll() {
    if (stopped != null || !isBusy()) {
      return 0;
    }
    int work = failure == null ? advance() : 0;
    long quietNs = context.loop().nowNs() - progressNs;
    if (failure != null && quietNs > EXPLANATION_NS) {
      throw failure;
    }
    if (work == 0 && quietNs > stallNs) {
      throw new NativeFailureException("no chunk has moved in " + Timer.describe(stallNs));
    }
    return work;
  }

  private int advance() {
    int work = 0;
    for (; !awaitingSlot.isEmpty() && landing.hasRoom(); work++) {
      start(throughSlot(awaitingSlot.remove()));
    }
    try {
      work += failure == null ? network.poll() : 0;
    } catch (NativeFailureException e) {
      fail(e);
    }
    if (sends.untold + receives.untold > 0) {
      context.begin(FrameType.TAKEN).i32(sends.untold).i32(receives.untold).end();
      sends.untold = 0;
      receives.untold = 0;
    }
    return work;
  }

  private void fail(NativeFailureException problem) {
    failure = problem;
    progressNs = context.loop().nowNs();
  }

  @Override
  public boolean isBusy() {
    return stopped == null
        && (!moving.isEmpty()
            || !awaitingSlot.isEmpty()
            || sends.openAtPeer + receives.openAtPeer > 0);
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    stopped = cause;
    while (!awaitingSlot.isEmpty()) {
      awaitingSlot.remove().listener.onCopied(cause);
    }
    context
        .workers()
        .execute(() -> {
          network.close();
          context
              .loop()
              .execute(() -> {
                closed = true;
                releaseIfSafe();
              });
        });
  }

  @Override
  public boolean hasLetGo() {
    return closed;
  }

  @Override
  public void onPeerLetGo() {
    peerLetGo = true;
    releaseIfSafe();
  }

  private void releaseIfSafe() {
    if (closed && (peerLetGo || !outlivesClose)) {
      List<Move> unfinished = List.copyOf(moving);
      moving.clear();
      unfinished.forEach(move -> move.listener.onCopied(stopped));
    }
  }

  @Override
  public void close() {
    staging.close();
    landing.close();
  }
}
