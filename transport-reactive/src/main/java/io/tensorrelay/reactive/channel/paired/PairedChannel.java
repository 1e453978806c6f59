package io.tensorrelay.reactive.channel.paired;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Peer.Role;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.spi.PairChannel;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The channel of `nccl`, whose operations are paired only by their order and cannot be cancelled.
///
/// A CHUNK says that the sender's memory is ready, and READY that the receiver's is. The leader
/// then cuts the agreed chunks of both directions into groups and announces each with POST, so both
/// sides post the same groups in the same order. An announced chunk moves even if it was cancelled.
///
/// At most two groups are outstanding, so posting never blocks the loop. A group has up to 16
/// chunks, or 64 small ones, which a kernel packs into one NCCL operation each way.
///
/// When a link goes down its operations fail first, and then the communicator is aborted on a
/// thread that nothing waits for. A ticket written after that is no success, and memory whose
/// ticket never comes stays leased.
public final class PairedChannel implements Channel {

  private static final long CHUNK_BYTES = 32 << 20;
  private static final long WINDOW_BYTES = 256 << 20;
  private static final int WINDOW_CHUNKS = 128;
  // Few and small, so that posting never waits for room in NCCL's own queue.
  private static final int MAX_GROUPS = 2;
  private static final int GROUP_CHUNKS = 16;
  // A group may have more if they are so small that the library packs them into one operation.
  private static final int SMALL_GROUP_CHUNKS = 64;
  private static final long SMALL_GROUP_BYTES = 384 << 10;
  // Far more than a peer's window and what NCCL buffers. Through the chunks it bounds the orders.
  private static final int MAX_UNPOSTED_CHUNKS = 1 << 16;

  private static final long HEALTH_CHECK_NS = 10_000_000;

  private final PairChannel pair;
  private final Role role;
  private final ChannelContext context;
  private final Staging staging;
  private final Staging landing;
  private final long stallNs;
  private final ArrayDeque<Chunk> sends = new ArrayDeque<>();
  private final ArrayDeque<Chunk> announced = new ArrayDeque<>();
  private final ArrayDeque<Chunk> receives = new ArrayDeque<>();
  private final ArrayDeque<Order> orders = new ArrayDeque<>();
  private final ArrayDeque<Group> posted = new ArrayDeque<>();
  private final List<Chunk> unticketed = new ArrayList<>();
  private int sendsAgreed;
  private int sendsOrdered;
  private int receivesOrdered;
  private long windowBytes;
  private long progressNs;
  private long checkedNs;
  private @Nullable Cause stopped;

  private record Chunk(Span span, CopyListener listener, long windowBytes) {}

  private record Order(int sends, int receives) {}

  private record Group(long ticket, List<Chunk> chunks) {}

  /// Makes a channel that fails its link if a posted group does not finish within `stallNs`.
  public PairedChannel(
      ChannelContext context,
      PairChannel pair,
      Role role,
      Staging staging,
      Staging landing,
      long stallNs) {
    this.context = context;
    this.staging = staging;
    this.pair = pair;
    this.role = role;
    this.landing = landing;
    this.stallNs = stallNs;
  }

  @Override
  public boolean reaches(Span source) {
    return source.isOnGpu() && !source.isScattered();
  }

  @Override
  public Mover mover() {
    return Mover.BOTH_POST;
  }

  @Override
  public Staging staging() {
    return staging;
  }

  @Override
  public long maxChunkBytes(Span source) {
    // Within one GPU a whole window takes a fraction of a millisecond, and each chunk adds to that.
    return role == Role.SELF ? WINDOW_BYTES : CHUNK_BYTES;
  }

  @Override
  public long maxChunkBytesInto(Span destination) {
    return reaches(destination) ? Long.MAX_VALUE : landing.slotBytes();
  }

  @Override
  public boolean hasRoom() {
    return windowBytes < WINDOW_BYTES && sends.size() < WINDOW_CHUNKS;
  }

  @Override
  public void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    header.get().end();
    windowBytes += source.bytes();
    sends.add(new Chunk(source, listener, source.bytes()));
  }

  @Override
  public void receive(Span destination, FrameReader frame, CopyListener listener) {
    ProtocolException.check(
        announced.size() + receives.size() < MAX_UNPOSTED_CHUNKS,
        "the peer announces chunks far beyond its window");
    announced.add(new Chunk(destination, listener, 0));
  }

  @Override
  public void onFrame(FrameType type, FrameReader frame) {
    if (type == FrameType.READY && role == Role.LEADER) {
      sendsAgreed += frame.count(sends.size() - sendsAgreed);
    } else if (type == FrameType.POST && role == Role.FOLLOWER) {
      int theirSends = frame.count(SMALL_GROUP_CHUNKS);
      follow(new Order(frame.count(SMALL_GROUP_CHUNKS), theirSends));
    } else {
      Channel.super.onFrame(type, frame);
    }
  }

  /// Each order takes chunks of its own, which bounds the queue.
  private void follow(Order order) {
    sendsOrdered += order.sends();
    receivesOrdered += order.receives();
    ProtocolException.check(
        order.sends() + order.receives() > 0
            && sendsOrdered <= sends.size()
            && receivesOrdered <= receives.size(),
        "POST names no chunks, or some that were not agreed");
    orders.add(order);
  }

  @Override
  public int poll() {
    int work = posted.isEmpty() ? 0 : pollTickets();
    return stopped != null ? work : work + prepareReceives() + post();
  }

  @Override
  public boolean isBusy() {
    return !posted.isEmpty() || !receives.isEmpty() || !sends.isEmpty();
  }

  /// Finds device memory for announced chunks, in order.
  private int prepareReceives() {
    int count = 0;
    for (Chunk next;
        (next = announced.peek()) != null && (reaches(next.span()) || landing.hasRoom());
        count++) {
      announced.remove();
      receives.add(reaches(next.span()) ? next : throughSlot(next));
    }
    if (count > 0 && role == Role.FOLLOWER) {
      context.begin(FrameType.READY).i32(count).end();
    }
    return count;
  }

  private Chunk throughSlot(Chunk chunk) {
    Span slot = landing.take(chunk.span().bytes());
    Copier copier = context.memories().copier();
    return new Chunk(slot, landing.copyOutAfter(slot, chunk.span(), copier, chunk.listener()), 0);
  }

  private int post() {
    Order order = posted.size() < MAX_GROUPS ? nextOrder() : null;
    if (order == null || !pair.tryBegin()) {
      return 0;
    }
    for (int i = 0; i < order.sends(); i++) {
      unticketed.add(sends.element());
      Span span = sends.remove().span();
      pair.send(span.address(), span.bytes());
    }
    for (int i = 0; i < order.receives(); i++) {
      unticketed.add(receives.element());
      Span span = receives.remove().span();
      pair.receive(span.address(), span.bytes());
    }
    progressNs = posted.isEmpty() ? context.loop().nowNs() : progressNs;
    posted.add(new Group(pair.end(), List.copyOf(unticketed)));
    unticketed.clear();
    if (role == Role.LEADER) {
      sendsAgreed -= order.sends();
      context.begin(FrameType.POST).i32(order.sends()).i32(order.receives()).end();
    } else if (role == Role.FOLLOWER) {
      orders.remove();
      sendsOrdered -= order.sends();
      receivesOrdered -= order.receives();
    }
    return 1;
  }

  private @Nullable Order nextOrder() {
    if (role == Role.FOLLOWER) {
      return orders.peek();
    }
    if (receives.isEmpty() && sendsAgreed == 0) {
      return null;
    }
    Order many = orderOf(SMALL_GROUP_CHUNKS);
    return isSmall(sends, many.sends()) && isSmall(receives, many.receives())
        ? many
        : orderOf(GROUP_CHUNKS);
  }

  /// Each direction is sure of half a group. To itself, a send and its receive are one copy.
  private Order orderOf(int chunks) {
    int in = Math.min(receives.size(), chunks - Math.min(sendsAgreed, chunks / 2));
    return new Order(role == Role.SELF ? in : Math.min(sendsAgreed, chunks - in), in);
  }

  private static boolean isSmall(ArrayDeque<Chunk> chunks, int count) {
    long bytes = 0;
    Iterator<Chunk> each = chunks.iterator();
    for (int i = 0; i < count; i++) {
      bytes += each.next().span().bytes();
    }
    return bytes <= SMALL_GROUP_BYTES;
  }

  private int pollTickets() {
    long nowNs = context.loop().nowNs();
    long finished = pair.finished();
    boolean due = posted.element().ticket() <= finished;
    if (stopped == null && (due || nowNs - checkedNs > HEALTH_CHECK_NS)) {
      // A ticket is also written behind an operation that failed.
      checkedNs = nowNs;
      pair.checkHealth();
      if (!due && nowNs - progressNs > stallNs) {
        throw new NativeFailureException(
            "a posted group has not finished in " + Timer.describe(stallNs));
      }
    }
    int work = 0;
    for (; !posted.isEmpty() && posted.element().ticket() <= finished; work++) {
      progressNs = nowNs;
      finish(posted.remove().chunks());
    }
    return work;
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    stopped = cause;
    boolean idle = orderly && !isBusy() && unticketed.isEmpty();
    for (ArrayDeque<Chunk> unposted : List.of(sends, receives, announced)) {
      finish(List.copyOf(unposted));
      unposted.clear();
    }
    // What is posted stays leased until its ticket comes, which may be never.
    context
        .workers()
        .execute(() -> {
          if (idle) {
            pair.close();
          } else {
            pair.abort();
          }
          context.loop().execute(() -> finish(unticketed));
        });
  }

  private void finish(List<Chunk> chunks) {
    for (Chunk chunk : chunks) {
      windowBytes -= chunk.windowBytes();
      chunk.listener().onCopied(stopped);
    }
  }

  @Override
  public void close() {
    staging.close();
    landing.close();
  }
}
