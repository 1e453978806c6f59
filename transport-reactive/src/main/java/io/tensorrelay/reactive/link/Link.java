package io.tensorrelay.reactive.link;

import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.loop.Poller;
import io.tensorrelay.reactive.memory.Slab;
import io.tensorrelay.reactive.route.DirectRoute;
import io.tensorrelay.reactive.route.PullRoute;
import io.tensorrelay.reactive.route.Route;
import io.tensorrelay.reactive.route.RouteContext;
import io.tensorrelay.reactive.route.Routes;
import io.tensorrelay.reactive.shm.Lane;
import io.tensorrelay.reactive.stream.Server;
import io.tensorrelay.reactive.stream.StreamTable;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.transfer.Inbox;
import io.tensorrelay.reactive.transfer.Peer;
import io.tensorrelay.reactive.transfer.Receiver;
import io.tensorrelay.reactive.transfer.Revocations.Revocation;
import io.tensorrelay.reactive.transfer.Sender;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameDecoder;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.NoPipe;
import io.tensorrelay.reactive.wire.Pipe;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.reactive.wire.Reason;
import io.tensorrelay.tensor.Device;
import java.util.Map;
import java.util.Objects;
import java.util.function.LongFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Everything between this rank and one peer, as one of the loop's pollers.
///
/// A link goes down once, and fails its operations at that moment. Its memory is freed later. Each
/// side ends its output only after it has unmapped the other's slabs, so the end of input says that
/// the peer has let go or exited. Silence says nothing.
public final class Link implements Poller {
  private static final Logger LOG = Loggers.getLogger(Link.class);

  // A turn that took all there is would have each side wait while the other works on all of it.
  private static final int BATCH_FRAMES = 32;
  // Few enough that the next batch lands in the same memory while that is still in the cache.
  private static final long BATCH_HOST_BYTES = 128 << 10;

  /// Why a side says BYE, in the order of the wire codes.
  private enum Farewell {
    DRAINED,
    CUT_SHORT,
    BROKEN
  }

  private final Wiring wiring;
  private final Pipe pipe;
  private final FrameDecoder decoder = new FrameDecoder(Limits.FRAME_BYTES, this::onFrame);
  private final Route[] routes;
  private final boolean readsInBatches;
  private final Sender sender;
  private final Receiver receiver;
  private final StreamTable streams;
  private final LongFunction<@Nullable Inbox> inboxes;
  private final Heartbeat heartbeat;
  private final Sinks.Empty<Void> wentDown = Sinks.empty();
  private final Sinks.Empty<Void> ended = Sinks.empty();

  private @Nullable Cause closing;
  private int framesRead;
  private boolean down;
  private volatile @Nullable Cause whyDown;
  private boolean orderly;
  private boolean outputEnded;
  private boolean peerLetGo;

  public Link(Wiring wiring, Pipe pipe, Server server) {
    this.wiring = wiring;
    this.pipe = pipe;
    this.heartbeat = new Heartbeat(wiring, this::lose);
    this.routes = wiring.routes().distinct().toArray(Route[]::new);
    // Each write to a socket and each NCCL group costs too much to have more of them.
    this.readsInBatches =
        wiring.peer().rank() != wiring.host().rank()
            && Stream.of(routes).allMatch(PullRoute.class::isInstance);
    this.sender = new Sender(wiring, this::onThrown);
    this.receiver = new Receiver(wiring, this::onThrown);
    this.streams = new StreamTable(wiring, sender, receiver, server);
    this.inboxes = streams::inbox;
    Stream.of(routes).forEach(route -> route.readFrom(decoder));
  }

  /// The link to a rank that has not joined. Puts fail, and a subscriber waits for the real one.
  public static Link absent(Host host, int rank, Server server) {
    String why = "rank " + rank + " has not joined";
    FrameWriter out = new FrameWriter();
    Route nowhere =
        DirectRoute.routes(
                new RouteContext(host.loop(), host.workers(), host.memories(), out, 0),
                Map.of(),
                Map.of())
            .host();
    Wiring wiring =
        new Wiring(
            host,
            Peer.of(rank, "rank-" + rank, 0),
            out,
            Routes.single(nowhere, new Transport("none", why)),
            null,
            null);
    Link link = new Link(wiring, NoPipe.INSTANCE, server);
    link.stopOperations(arrival -> new PeerLostException(why, rank, arrival));
    link.wentDown.tryEmitEmpty();
    link.ended.tryEmitEmpty();
    return link;
  }

  /// Takes the place of the last link to this peer, which is down.
  ///
  /// @param resumed whether that led to the same process
  /// @param receives whether this one's default stream is in the topology
  public void succeed(Link old, boolean resumed, boolean receives) {
    Inbox oldInbox = old.receiver.defaultInbox();
    if (old.pipe instanceof NoPipe && receives) {
      oldInbox.handOver(receiver.defaultInbox());
      return;
    }
    oldInbox.end(null);
    receiver.defaultInbox().follow(oldInbox);
    sender.inheritKeys(old.sender, resumed);
    if (resumed) {
      receiver.inheritKeys(old.receiver);
    }
  }

  /// Joins the loop. Call it there. A peer on the same thread needs no `heartbeats`.
  public void start(boolean heartbeats) {
    wiring.loop().add(this);
    if (heartbeats) {
      heartbeat.scheduleBeat();
    }
  }

  public Wiring wiring() {
    return wiring;
  }

  public Sender sender() {
    return sender;
  }

  public Receiver receiver() {
    return receiver;
  }

  public StreamTable streams() {
    return streams;
  }

  /// The transport for tensors in `memory`, or `none` once the link is down. For any thread.
  public Transport transportOf(Device memory) {
    Cause cause = whyDown;
    return cause == null
        ? wiring.routes().transportOf(memory)
        : new Transport("none", String.valueOf(cause.toError(Arrival.NO).getMessage()));
  }

  /// Completes when the link is down.
  public Mono<Void> wentDown() {
    return wentDown.asMono();
  }

  /// Whether it went down without a goodbye, so that the peer may still be there.
  public boolean wasLost() {
    return down && !orderly;
  }

  public long bytesHeard() {
    return heartbeat.bytesHeard();
  }

  public boolean isDown() {
    return down;
  }

  /// Completes when the link is down and all its memory is free.
  public Mono<Void> ended() {
    return ended.asMono();
  }

  @Override
  public int poll() {
    try {
      return down ? pollDown() : pollUp();
    } catch (OutOfMemoryError full) {
      throw full;
    } catch (Throwable e) {
      fail(e);
      return 1;
    }
  }

  private void fail(Throwable thrown) {
    switch (thrown) {
      case ProtocolException e -> lose("it broke the protocol: " + e.getMessage());
      case NativeFailureException e -> lose(String.valueOf(e.getMessage()));
      default -> {
        LOG.error("The link to {} met an unexpected error", label(), thrown);
        if (down) {
          wiring.loop().remove(this);
        }
        lose(thrown.toString());
      }
    }
  }

  /// As a command, since another link may be in the middle of its turn.
  private void onThrown(Throwable thrown) {
    wiring.loop().execute(() -> fail(thrown));
  }

  @Override
  public void onFault(Throwable fault) {
    Cause cause = whyDown;
    if (cause == null) {
      lose("this rank's thread met " + fault);
    } else {
      // It may have been cut off as it went down.
      stopOperations(cause);
      receiver.defaultInbox().end(cause);
      wentDown.tryEmitEmpty();
    }
  }

  private int pollUp() {
    int work = read();
    if (down) {
      return 1;
    }
    work += pollMoves() + sender.issue();
    // Flushed before subscribers run, so that a sender never waits for the receiver's callback.
    flush();
    work += receiver.deliver();
    flush();
    if (pipe.hasEnded()) {
      lose("its connection ended");
    } else if (closing != null) {
      closeIfDrained(closing);
    }
    return work;
  }

  private int read() {
    framesRead = 0;
    int bytes = pipe.read(decoder);
    heartbeat.onHeard(bytes);
    // A lone PING is no reason to stay awake.
    return bytes > Heartbeat.PING_BYTES ? 1 : 0;
  }

  private int pollMoves() {
    int work = wiring.host().memories().copier().poll();
    for (Route route : routes) {
      work += route.poll();
    }
    return work;
  }

  private void flush() {
    wiring.out().drainTo(pipe);
    pipe.flush();
    ProtocolException.check(
        wiring.out().backlogOfReplies() < Limits.BACKLOG_BYTES, "it does not read its frames");
  }

  private boolean onFrame(FrameType type, FrameReader frame) {
    switch (type) {
      case OFFER -> receiver.onOffer(frame, inboxes);
      case CHUNK, COMMIT, WITHDRAW -> receiver.onFrame(type, frame);
      case PARK, ACCEPT, REFUSE, DONE, DROPPED -> sender.onFrame(type, frame);
      case OPEN, JOIN, LIMIT, END, STOP, RESET -> streams.onFrame(type, frame);
      case EXPORT, UNEXPORT, UNMAPPED, TAKEN, READY, POST -> {
        int index = frame.u8();
        ProtocolException.check(index < routes.length, "a frame names no route");
        routes[index].onFrame(type, frame);
      }
      case BYE -> onBye(frame.code(Farewell.values()), frame.text());
      case PING -> {}
      case HANDSHAKE -> throw new ProtocolException("the handshake is over");
    }
    return !down && (!readsInBatches || hasRoomInBatch());
  }

  private boolean hasRoomInBatch() {
    return ++framesRead < BATCH_FRAMES
        && wiring.host().memories().copier().freshHostBytes() < BATCH_HOST_BYTES;
  }

  /// Ends a request's stream, prepared puts and gets. Callable from any thread.
  public void cleanup(String requestId, Revocation why) {
    sender.revocations().revokeRequest(requestId, why);
    long when = sender.revocations().now();
    wiring
        .loop()
        .execute(() -> {
          streams.cleanup(requestId, why.reason(), why.cause());
          sender.cleanup(requestId, why.reason(), why.cause());
          receiver.cleanup(requestId, why.reason(), why.cause());
          sender.revocations().onReset(requestId, when);
        });
  }

  /// Asks the peer to unmap a slab that is to be freed.
  public void retire(Slab slab) {
    if (!down) {
      Stream.of(routes).forEach(route -> route.retire(slab));
    }
  }

  /// Refuses new work, and says goodbye when the rest is done. `lenient` keeps taking offers.
  public void beginClose(Cause cause, boolean lenient) {
    closing = cause;
    sender.beginClose(cause);
    receiver.beginClose(cause, !lenient);
    if (!down) {
      streams.beginClose(cause);
    }
  }

  private void closeIfDrained(Cause cause) {
    if (sender.unfinished() == 0
        && !sender.hasFeeders()
        && receiver.isDrained()
        && !receiver.hasWork()
        && !streams.isEnding()) {
      leave(Farewell.DRAINED, "", cause);
    }
  }

  /// Says goodbye now, whatever is unfinished, and frees what landed for nobody.
  public void closeNow(Cause cause) {
    leave(
        sender.unfinished() == 0 && !sender.hasFeeders() ? Farewell.DRAINED : Farewell.CUT_SHORT,
        "",
        cause);
    receiver.defaultInbox().end(null);
    receiver.defaultInbox().discard(Reason.cancelled("the relay has closed"), cause);
  }

  /// Drops the link as lost, and tells the peer if it can.
  public void lose(String why) {
    if (!down) {
      LOG.warn("Rank {} lost its link to {}: {}", wiring.host().rank(), label(), why);
      leave(
          Farewell.BROKEN,
          why,
          arrival ->
              new PeerLostException("lost " + label() + ": " + why, wiring.peer().rank(), arrival));
    }
  }

  private void leave(Farewell farewell, String text, Cause cause) {
    if (!down) {
      wiring.out().begin(FrameType.BYE).code(farewell).string(Limits.printable(text)).end();
      goDown(cause, farewell != Farewell.BROKEN, farewell != Farewell.BROKEN);
    }
  }

  private void onBye(Farewell farewell, String text) {
    if (farewell == Farewell.BROKEN) {
      lose("it dropped the link: " + text);
    } else {
      goDown(
          Cause.peerClosed(
              label()
                  + " has closed"
                  + (farewell == Farewell.DRAINED ? "" : " with puts unfinished")),
          true,
          farewell == Farewell.DRAINED);
    }
  }

  private void goDown(Cause cause, boolean inOrder, boolean endsNormally) {
    orderly = inOrder;
    wiring.loop().cancel(heartbeat);
    Lane lane = wiring.outLane();
    if (lane != null) {
      lane.revokeAll();
    }
    // Operations fail before any route stops, so that no ticket behind an abort counts as success.
    stopOperations(cause);
    receiver.defaultInbox().end(endsNormally ? null : cause);
    for (Route route : routes) {
      route.stop(cause, inOrder);
    }
    wentDown.tryEmitEmpty();
  }

  private void stopOperations(Cause cause) {
    down = true;
    whyDown = cause;
    receiver.onLinkDown(cause);
    // Streams first, or a failed `send` would end its stream with an error of its own.
    streams.stop(cause);
    sender.stop(cause);
    receiver.stop(cause);
  }

  private int pollDown() {
    pipe.discard();
    int work = pollMoves() + receiver.deliver();
    if (!outputEnded) {
      endOutputWhenLetGo();
    }
    if (!peerLetGo && pipe.hasEnded()) {
      peerLetGo = true;
      sender.onPeerLetGo();
      Stream.of(routes).forEach(Route::onPeerLetGo);
      work++;
    }
    if (outputEnded && peerLetGo && sender.unfinished() == 0 && receiver.isDrained()) {
      free();
    }
    return work;
  }

  private void endOutputWhenLetGo() {
    boolean sent = true;
    try {
      flush();
      sent = wiring.out().backlog() == 0;
    } catch (ProtocolException e) {
      LOG.debug("No goodbye can reach {}: {}", label(), e.getMessage());
    }
    boolean drain = orderly && !peerLetGo;
    // A posted receive touches only this side's memory, and may never finish.
    if ((sent || !drain)
        && Stream.of(routes).allMatch(Route::hasLetGo)
        && (receiver.isDrained() || !routes[0].lendsUntilPeerLetsGo())) {
      outputEnded = true;
      pipe.endOutput(drain);
    }
  }

  private void free() {
    wiring.loop().remove(this);
    pipe.close();
    Stream.of(routes).forEach(Route::close);
    Stream.of(wiring.outLane(), wiring.inLane())
        .filter(Objects::nonNull)
        .forEach(lane -> wiring.host().workers().execute(lane::close));
    ended.tryEmitEmpty();
  }

  @Override
  public boolean isBusy() {
    boolean busy = wiring.host().memories().copier().isBusy();
    for (Route route : routes) {
      busy |= route.isBusy();
    }
    return busy || (!down && (sender.isBusy() || receiver.isBusy()));
  }

  @Override
  public boolean readsSocket() {
    return pipe.isSocket();
  }

  @Override
  public boolean prepareToPark() {
    boolean wantsRoom = !outputEnded && wiring.out().backlog() > 0;
    return pipe.prepareToPark(wantsRoom) && !receiver.hasWork();
  }

  @Override
  public void unparked() {
    pipe.unparked();
  }

  private String label() {
    return wiring.peer().label();
  }
}
