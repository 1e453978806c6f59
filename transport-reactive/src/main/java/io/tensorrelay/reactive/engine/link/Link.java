package io.tensorrelay.reactive.engine.link;

import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Poller;
import io.tensorrelay.reactive.engine.loop.Waker;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.receive.Receiver;
import io.tensorrelay.reactive.engine.send.Outbox;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.send.Revocations;
import io.tensorrelay.reactive.engine.send.Sender;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.stream.StreamTable;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.StreamNumbers;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.Pipe;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Revocation;
import io.tensorrelay.reactive.engine.wire.ServerState;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Everything between this side and one peer, as one of the loop's pollers.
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
  private enum ByeReason {
    DRAINED,
    CUT_SHORT,
    BROKEN
  }

  private final Loop loop;
  private final Workers workers;
  private final Copier copier;
  private final Identity self;
  private final Connection connection;
  private final Pipe pipe;
  private final FrameWriter out;
  private final Channel[] channels;
  private final boolean readsInBatches;
  private final Sender sender;
  private final Receiver receiver;
  private final StreamTable streams;
  private final Revocations revocations;
  private final Inbox defaultInbox;
  private final LongFunction<@Nullable Inbox> inboxes;
  private final Waker waker;
  private final FrameDecoder decoder = new FrameDecoder(Limits.FRAME_BYTES, this::onFrame);
  private final Sinks.Empty<Void> wentDown = Sinks.empty();
  private final Sinks.Empty<Void> ended = Sinks.empty();

  private @Nullable Heartbeat heartbeat;
  private @Nullable Consumer<ServerState> onState;
  private long bytesHeard;
  private @Nullable Cause closing;
  private int framesRead;
  private boolean down;
  private volatile @Nullable Cause whyDown;
  private boolean orderly;

  /// Whether the start of the next frame is no longer known.
  private boolean garbled;

  private boolean outputEnded;
  private boolean peerLetGo;
  private boolean peerSaidBye;

  Link(
      Loop loop,
      Workers workers,
      Copier copier,
      Identity self,
      Connection connection,
      Sender sender,
      Receiver receiver,
      StreamTable streams,
      Revocations revocations,
      Inbox defaultInbox) {
    this.loop = loop;
    this.workers = workers;
    this.copier = copier;
    this.self = self;
    this.connection = connection;
    this.pipe = connection.pipe();
    this.out = connection.out();
    this.channels = connection.channels().all().toArray(Channel[]::new);
    // Each write to a socket and each posted group costs too much to have more of them.
    this.readsInBatches =
        connection.peer().role() != Peer.Role.SELF
            && Stream.of(channels)
                .allMatch(channel -> channel.mover() == Channel.Mover.RECEIVER_READS);
    this.sender = sender;
    this.receiver = receiver;
    this.streams = streams;
    this.revocations = revocations;
    this.defaultInbox = defaultInbox;
    this.inboxes = number -> number == StreamNumbers.DEFAULT ? defaultInbox : streams.inbox(number);
    this.waker = loop.register(this);
  }

  void start() {
    out.onFrame(waker::wake);
    pipe.onInput(waker::wake);
    defaultInbox.bind(receiver, StreamNumbers.DEFAULT);
    wake();
  }

  /// Pings the peer from now on, and drops the link when that is silent for `timeout`.
  public void startHeartbeat(Duration timeout) {
    heartbeat = new Heartbeat(loop, out, timeout, this::bytesHeard, this::lose);
    heartbeat.scheduleBeat();
  }

  public Peer peer() {
    return connection.peer();
  }

  /// Where the puts of a prepared request go. Callable from any thread.
  public Put.Target prepared(String requestId) {
    return new Put.Target() {
      @Override
      public Outbox outbox() {
        return sender.preparedOutbox(requestId);
      }

      @Override
      public Runnable watch(Put put) {
        return revocations.add(requestId, put);
      }
    };
  }

  void wake() {
    waker.wake();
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
        ? connection.channels().transportOf(Direction.usualFrom(memory))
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
    return bytesHeard;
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
          loop.remove(this);
        }
        lose(thrown.toString());
      }
    }
  }

  /// As a command, since another link may be in the middle of its turn.
  void failLater(Throwable thrown) {
    loop.execute(() -> fail(thrown));
  }

  @Override
  public void onFault(Throwable fault) {
    Cause cause = whyDown;
    if (cause == null) {
      lose("this side's thread met " + fault);
    } else {
      // It may have been cut off as it went down.
      stopOperations(cause);
      endDefaultStream(cause);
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
    bytesHeard += bytes;
    // A lone PING is no reason to stay awake.
    return bytes > Heartbeat.PING_BYTES ? 1 : 0;
  }

  private int pollMoves() {
    int work = copier.start();
    for (Channel channel : channels) {
      work += channel.poll();
    }
    return work;
  }

  private void flush() {
    out.drainTo(pipe);
    pipe.flush();
    ProtocolException.check(
        out.backlogOfReplies() < Limits.BACKLOG_BYTES, "it does not read its frames");
  }

  private boolean onFrame(FrameType type, FrameReader frame) {
    if (down) {
      switch (type) {
        case RETURN, ACCEPT, DONE, DROPPED -> sender.loans().end(frame.i64());
        default -> {}
      }
      return true;
    }
    switch (type) {
      case OFFER -> receiver.onOffer(frame, inboxes);
      case CHUNK, COMMIT, WITHDRAW -> receiver.onFrame(type, frame);
      case PARK, ACCEPT, REFUSE, DONE, DROPPED, BORROWED -> sender.onFrame(type, frame);
      case RETURN -> sender.loans().onReturn(frame.i64());
      case WANT -> receiver.grants().onWant(frame);
      case GRANT -> sender.stock().onGrant(frame);
      case WAIVE -> receiver.grants().onWaive(frame);
      case OPEN, JOIN, LIMIT, END, STOP, RESET -> streams.onFrame(type, frame);
      case EXPORT, UNEXPORT, UNMAPPED, TAKEN, READY, POST -> {
        int index = frame.u8();
        ProtocolException.check(index < channels.length, "a frame names no channel");
        channels[index].onFrame(type, frame);
      }
      case BYE -> onBye(frame.code(ByeReason.values()), frame.text());
      case STATE -> onState(frame);
      case PING -> {}
      case HANDSHAKE -> throw new ProtocolException("the handshake is over");
    }
    return !down && (!readsInBatches || hasRoomInBatch());
  }

  private void onState(FrameReader frame) {
    if (onState == null) {
      throw new ProtocolException("only a server sends STATE");
    }
    onState.accept(frame.code(ServerState.values()));
  }

  /// Sets who hears a server's state.
  public void onState(Consumer<ServerState> listener) {
    onState = listener;
  }

  /// Tells a client this server's state.
  public void sendState(ServerState state) {
    if (!down) {
      out.begin(FrameType.STATE).code(state).end();
    }
  }

  private boolean hasRoomInBatch() {
    return ++framesRead < BATCH_FRAMES && copier.freshHostBytes() < BATCH_HOST_BYTES;
  }

  /// Ends a request's stream, prepared puts and gets. Callable from any thread.
  public void cleanup(String requestId, Revocation why) {
    revocations.revokeRequest(requestId, why);
    long when = revocations.now();
    loop.execute(() -> {
      streams.cleanup(requestId, why);
      sender.cleanup(requestId, why);
      receiver.cleanup(requestId, why);
      revocations.onReset(requestId, when);
    });
  }

  /// Asks the peer to unmap a slab that is to be freed.
  public void retire(Slab slab) {
    if (!down) {
      Stream.of(channels).forEach(channel -> channel.retire(slab));
    }
  }

  /// Refuses new work, and says goodbye when the rest is done. `lenient` keeps taking offers.
  public void beginClose(Cause cause, boolean lenient) {
    closing = cause;
    wake();
    sender.beginClose(cause);
    receiver.beginClose(cause, !lenient);
    if (!down) {
      streams.beginClose(cause);
    }
  }

  private void closeIfDrained(Cause cause) {
    if (sender.unreleased() == 0
        && !sender.hasFeeders()
        && receiver.isDrained()
        && !receiver.hasWork()
        && !streams.isEnding()) {
      leave(ByeReason.DRAINED, "", cause);
    }
  }

  /// Says goodbye now, whatever is unfinished.
  public void closeNow(Cause cause) {
    leave(
        sender.unreleased() == 0 && !sender.hasFeeders() ? ByeReason.DRAINED : ByeReason.CUT_SHORT,
        "",
        cause);
  }

  /// Drops the link as lost, and tells the peer if it can.
  public void lose(String why) {
    if (!down) {
      // Clients come and go, and their calls say what that has cost.
      if (streams.acceptsCalls() && peer().role() == Peer.Role.LEADER) {
        LOG.debug("{} lost its link to {}: {}", self.label(), label(), why);
      } else {
        LOG.warn("{} lost its link to {}: {}", self.label(), label(), why);
      }
      leave(
          ByeReason.BROKEN,
          why,
          arrival -> new PeerLostException("lost " + label() + ": " + why, peer().id(), arrival));
    }
  }

  private void leave(ByeReason reason, String text, Cause cause) {
    if (!down) {
      out.begin(FrameType.BYE).code(reason).string(Limits.printable(text)).end();
      goDown(cause, reason != ByeReason.BROKEN, reason != ByeReason.BROKEN);
    }
  }

  private void onBye(ByeReason reason, String text) {
    if (reason == ByeReason.BROKEN) {
      lose("it dropped the link: " + text);
    } else {
      peerSaidBye = true;
      goDown(
          Cause.peerClosed(
              label()
                  + " has closed"
                  + (reason == ByeReason.DRAINED ? "" : " with puts unfinished")),
          true,
          reason == ByeReason.DRAINED);
    }
  }

  private void goDown(Cause cause, boolean inOrder, boolean endsNormally) {
    orderly = inOrder;
    wake();
    if (heartbeat != null) {
      loop.cancel(heartbeat);
    }
    Lane lane = connection.outLane();
    if (lane != null) {
      lane.revokeAll();
    }
    // Operations fail before any channel stops, so that no ticket behind an abort counts as
    // success.
    stopOperations(cause);
    endDefaultStream(endsNormally ? null : cause);
    for (Channel channel : channels) {
      channel.stop(cause, inOrder);
    }
    wentDown.tryEmitEmpty();
  }

  private void endDefaultStream(@Nullable Cause cause) {
    if (defaultInbox.isBoundTo(receiver)) {
      defaultInbox.end(cause);
    }
  }

  private void stopOperations(Cause cause) {
    down = true;
    whyDown = cause;
    receiver.onLinkDown(cause);
    // Streams first, or a failed `send` would end its stream with an error of its own.
    streams.stop(cause, peerSaidBye);
    sender.stop(cause);
    receiver.stop(cause);
  }

  private int pollDown() {
    readWhileDown();
    int work = pollMoves() + receiver.deliver();
    if (!outputEnded) {
      endOutputWhenLetGo();
    }
    if (!peerLetGo && pipe.hasEnded()) {
      peerLetGo = true;
      sender.onPeerLetGo();
      Stream.of(channels).forEach(Channel::onPeerLetGo);
      Lane peers = connection.inLane();
      if (peers != null) {
        sender.loans().endWhen(peers::hasWriterLetGo, workers);
      }
      work++;
    }
    if (outputEnded
        && peerLetGo
        && sender.unreleased() == 0
        && sender.loans().isEmpty()
        && receiver.isDrained()) {
      free();
    }
    return work;
  }

  /// Loans outlast the link, and each goes back when the peer says that it does not hold it.
  private void readWhileDown() {
    if (garbled || sender.loans().isEmpty()) {
      garbled = true;
      pipe.discard();
      return;
    }
    try {
      var _ = pipe.read(decoder);
    } catch (ProtocolException e) {
      garbled = true;
    }
  }

  private void endOutputWhenLetGo() {
    boolean sent = true;
    try {
      flush();
      sent = out.backlog() == 0;
    } catch (ProtocolException e) {
      LOG.debug("No goodbye can reach {}: {}", label(), e.getMessage());
    }
    boolean drain = orderly && !peerLetGo;
    // A posted receive touches only this side's memory, and may never finish.
    if ((sent || !drain)
        && Stream.of(channels).allMatch(Channel::hasLetGo)
        && !receiver.hasBorrowed()
        && (receiver.isDrained() || !connection.channels().needsPeerToLetGo())) {
      outputEnded = true;
      Lane own = connection.outLane();
      if (own != null) {
        own.markLetGo();
      }
      pipe.endOutput(drain);
    }
  }

  private void free() {
    loop.remove(this);
    pipe.close();
    Stream.of(channels).forEach(Channel::close);
    Stream.of(connection.outLane(), connection.inLane())
        .filter(Objects::nonNull)
        .forEach(lane -> workers.execute(lane::close));
    ended.tryEmitEmpty();
  }

  @Override
  public boolean isBusy() {
    boolean busy = false;
    for (Channel channel : channels) {
      busy |= channel.isBusy();
    }
    return busy || (!down && (sender.isBusy() || receiver.isBusy()));
  }

  @Override
  public boolean awaitsAnswer() {
    return !down && (sender.isMoving() || receiver.isMoving());
  }

  @Override
  public boolean trySleep() {
    if (down
        || closing != null
        || isBusy()
        || awaitsAnswer()
        || sender.hasWork()
        || out.backlog() > 0) {
      return false;
    }
    boolean quiet = prepareToPark() && !pipe.hasEnded();
    if (quiet) {
      out.shrink();
      decoder.shrink();
    } else {
      unparked();
    }
    return quiet;
  }

  @Override
  public boolean hasSocket() {
    return true;
  }

  @Override
  public boolean readsSocket() {
    return pipe.isSocket();
  }

  @Override
  public boolean prepareToPark() {
    boolean wantsRoom = !outputEnded && out.backlog() > 0;
    return pipe.prepareToPark(wantsRoom) && !receiver.hasWork();
  }

  @Override
  public void unparked() {
    pipe.unparked();
  }

  private String label() {
    return peer().label();
  }
}
