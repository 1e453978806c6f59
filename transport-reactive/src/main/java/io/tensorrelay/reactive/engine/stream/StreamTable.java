package io.tensorrelay.reactive.engine.stream;

import static java.util.Objects.requireNonNull;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.receive.Landing;
import io.tensorrelay.reactive.engine.receive.Receiver;
import io.tensorrelay.reactive.engine.send.Revocations;
import io.tensorrelay.reactive.engine.send.Sender;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.transfer.StreamNumbers;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.Revocation;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// The named streams of one link, and how the two sides come to hold the same one. For the loop.
///
/// The side that opens a stream numbers it: the leader evenly, the follower oddly. If both open one
/// name at once, the leader's number stands and the follower joins that.
public final class StreamTable {
  private static final Reason SUPERSEDED = Reason.cancelled("both sides opened it");

  private final Loop loop;
  private final Connection connection;
  private final Landing landing;
  private final Publishers publishers;
  private final Revocations revocations;
  private final Sender sender;
  private final Receiver receiver;
  private final Server server;
  private final LongObjectHashMap<NamedStream> byNumber = new LongObjectHashMap<>();
  private final Map<String, NamedStream> byName = new LinkedHashMap<>();

  /// What this side opened each stream with, until the peer has joined it.
  private final Map<NamedStream, Map<String, String>> unjoined = new HashMap<>();

  /// The numbers under which the peer has opened some of them too, and their names.
  private final LongObjectHashMap<String> crossed = new LongObjectHashMap<>();

  private final Map<String, Long> crossedNumbers = new HashMap<>();

  private final Peer peer;
  private final boolean grants;
  private long nextNumber;
  private long lastPeerNumber;
  private @Nullable Cause closed;
  private @Nullable Consumer<CallStream> onCall;

  public StreamTable(
      Loop loop,
      Connection connection,
      Sender sender,
      Receiver receiver,
      Landing landing,
      Publishers publishers,
      Revocations revocations,
      Server server) {
    this.loop = loop;
    this.connection = connection;
    this.peer = connection.peer();
    this.grants = connection.grants();
    this.sender = sender;
    this.receiver = receiver;
    this.landing = landing;
    this.publishers = publishers;
    this.revocations = revocations;
    this.server = server;
    this.nextNumber = StreamNumbers.FIRST_NAMED + (isFollower() ? 1 : 0);
  }

  /// A handle on the stream with this name, which is opened or claimed. Callable from any thread.
  public TensorStream open(String name, Map<String, String> attributes, long takeUpNs) {
    Map<String, String> copy = Map.copyOf(attributes);
    check(name, copy);
    StreamHandle handle = newHandle(name);
    loop.execute(() -> handle.bind(claim(name, copy, takeUpNs)));
    return handle;
  }

  /// Opens a call. With `single`, its one request may go at once.
  public CallStream openCall(Map<String, String> opening, boolean single) {
    Cause refusal = closed != null ? closed : refusalOfMore();
    NamedStream stream = add(nextNumber, Long.toString(nextNumber));
    nextNumber += 2;
    if (refusal != null) {
      stream.refuse(refusal);
    } else {
      unjoined.put(stream, opening);
      stream.openCall(opening, single ? 1 : 0);
    }
    return new CallStream(stream, publishers, landing);
  }

  /// Has every stream that the peer opens given to `acceptor` as a call, while its OPEN is read.
  public void acceptCalls(Consumer<CallStream> acceptor) {
    onCall = acceptor;
  }

  public boolean acceptsCalls() {
    return onCall != null;
  }

  /// Refuses what no stream can be opened with.
  public static void check(String name, Map<String, String> attributes) {
    if (name.isEmpty()) {
      throw new IllegalArgumentException("a stream needs a name");
    }
    Limits.checkName("the stream's name", name);
    Limits.checkAttributes(attributes);
  }

  /// Whether a name is for the relay's own use, and so is never served.
  public static boolean isReserved(String name) {
    return name.startsWith("\0");
  }

  public void describe(SnapshotBuilder snapshot) {
    byNumber.values().forEach(stream -> stream.describe(snapshot));
  }

  public int size() {
    return byNumber.size();
  }

  public @Nullable Inbox inbox(long number) {
    NamedStream stream = byNumber.get(number);
    return stream == null ? null : stream.inbox();
  }

  /// Whether an END that was asked for has yet to be sent.
  public boolean isEnding() {
    return byName.values().stream().anyMatch(NamedStream::isEnding);
  }

  public void onFrame(FrameType type, FrameReader frame) {
    long number = frame.i64();
    NamedStream stream = byNumber.get(number);
    if (type == FrameType.OPEN) {
      onOpen(number, frame.name(), frame.attributes());
    } else if (type == FrameType.LIMIT && number == StreamNumbers.DEFAULT) {
      sender.defaultOutbox().onLimit(limit(frame), Interest.read(frame, grants));
    } else if (type == FrameType.RESET && crossed.containsKey(number)) {
      onCrossedReset(requireNonNull(byName.get(crossed.remove(number))), frame.reason());
    } else if (stream != null) {
      // Without one, the frame crossed this side's end of the stream.
      switch (type) {
        case JOIN -> onJoin(stream, frame.attributes());
        case LIMIT -> stream.onLimit(limit(frame), Interest.read(frame, grants));
        case END -> stream.onEnd(frame.attributes());
        case STOP -> onStop(stream, frame.reason());
        default -> {
          Reason reason = frame.reason();
          stream.onReset(reason, reason.from(peer.label(), stream.subject()));
        }
      }
    }
  }

  public void cleanup(String requestId, Revocation why) {
    NamedStream stream = byName.get(requestId);
    if (stream != null) {
      stream.onRevoked(why);
    }
  }

  /// Shows the server the streams that nobody has claimed.
  public void offerUnclaimed() {
    List.copyOf(byName.values()).stream().filter(stream -> !stream.isHeld()).forEach(this::offer);
  }

  /// Refuses new streams.
  public void beginClose(Cause cause) {
    closed = cause;
  }

  /// Fails every stream, because the link is down. A peer that has `saidBye` has sent all its
  /// JOINs.
  public void stop(Cause cause, boolean saidBye) {
    closed = cause;
    List.copyOf(byName.values())
        .forEach(stream ->
            stream.onReset(
                new Reason(
                    saidBye && stream.isCall() ? Reason.Kind.CLOSED : Reason.Kind.CANCELLED,
                    "the link is down"),
                cause));
  }

  private void remove(NamedStream stream) {
    byNumber.remove(stream.number());
    byName.remove(stream.name(), stream);
    if (unjoined.remove(stream) != null) {
      uncross(stream.name());
    }
  }

  private NamedStream claim(String name, Map<String, String> attributes, long takeUpNs) {
    NamedStream stream = byName.get(name);
    if (stream != null) {
      if (!stream.isHeld()) {
        stream.takeUp(attributes);
      }
      return stream;
    }
    Cause refusal = closed != null ? closed : refusalOfMore();
    stream = add(nextNumber, name);
    nextNumber += 2;
    if (refusal != null) {
      stream.refuse(refusal);
    } else {
      unjoined.put(stream, attributes);
      stream.open(attributes, takeUpNs);
    }
    return stream;
  }

  private @Nullable Cause refusalOfMore() {
    if (size() >= Limits.STREAMS) {
      return _ -> new RejectedException(tooMany(), true);
    }
    return connection.out().backlog() < Limits.BACKLOG_BYTES
        ? null
        : _ ->
            new RejectedException(
                peer.label() + " has yet to read the streams that were opened before", true);
  }

  private void onOpen(long number, String name, Map<String, String> attributes) {
    if (peer.role() == Peer.Role.SELF) {
      NamedStream own = byNumber.get(number);
      if (own != null) {
        onJoin(own, attributes);
      }
      return;
    }
    ProtocolException.check(
        number >= StreamNumbers.FIRST_NAMED
            && number > lastPeerNumber
            && (number % 2 == 0) == isFollower()
            && !name.isEmpty(),
        "OPEN has a wrong number or no name");
    lastPeerNumber = number;
    NamedStream rival = byName.get(name);
    if (rival != null && !rival.isCall() && unjoined.containsKey(rival)) {
      if (isFollower()) {
        yieldTo(number, rival, attributes);
      } else {
        uncross(name);
        crossedNumbers.put(name, number);
        crossed.put(number, name);
      }
    } else if (rival != null) {
      refuse(number, new Reason(Reason.Kind.BUSY, "a stream of that name is still open"));
    } else if (closed != null) {
      refuse(number, new Reason(Reason.Kind.CLOSED, ""));
    } else if (size() >= Limits.STREAMS) {
      refuse(number, new Reason(Reason.Kind.BUSY, tooMany()));
    } else if (onCall != null) {
      NamedStream stream = add(number, name);
      stream.onOpen(number, attributes);
      stream.becomeCall();
      stream.inbox().admitFirstEarly();
      onCall.accept(new CallStream(stream, publishers, landing));
    } else {
      NamedStream stream = add(number, name);
      stream.onOpen(number, attributes);
      // Behind the commands, among which there may be a claim that was made before this frame came.
      loop.execute(() -> {
        if (!stream.isHeld() && stream.equals(byNumber.get(number))) {
          offer(stream);
        }
      });
    }
  }

  /// The peer gives up its number to join this side's, or has ended the stream before it could.
  private void onCrossedReset(NamedStream own, Reason reason) {
    if (!reason.equals(SUPERSEDED)) {
      own.reset(reason, reason.from(peer.label(), own.subject()));
    }
  }

  private void yieldTo(long number, NamedStream own, Map<String, String> peerAttributes) {
    refuse(own.number(), SUPERSEDED);
    byNumber.remove(own.number());
    byNumber.put(number, own);
    own.onOpen(number, peerAttributes);
    own.takeUp(requireNonNull(unjoined.remove(own)));
  }

  /// A client that wants no more replies has hung up.
  private void onStop(NamedStream stream, Reason reason) {
    if (stream.isCall() && !isFollower()) {
      stream.reset(reason, reason.from(peer.label(), stream.subject()));
    } else {
      stream.onStop(reason);
    }
  }

  private void onJoin(NamedStream stream, Map<String, String> attributes) {
    ProtocolException.check(
        unjoined.remove(stream) != null, "JOIN names a stream that is not waiting for one");
    uncross(stream.name());
    stream.onJoin(attributes);
  }

  private void offer(NamedStream stream) {
    if (isReserved(stream.name())) {
      return;
    }
    server.offer(
        stream,
        () -> {
          stream.takeUp(Map.of());
          StreamHandle handle = newHandle(stream.name());
          handle.bind(stream);
          return handle;
        });
  }

  private StreamHandle newHandle(String name) {
    return new StreamHandle(
        loop,
        isReserved(name) ? publishers.withoutHop() : publishers,
        revocations,
        peer.identity(),
        name);
  }

  private void uncross(String name) {
    Long number = crossedNumbers.remove(name);
    if (number != null) {
      crossed.remove(number.longValue());
    }
  }

  private boolean isFollower() {
    return peer.role() == Peer.Role.FOLLOWER;
  }

  private NamedStream add(long number, String name) {
    NamedStream stream =
        new NamedStream(
            loop, connection, sender, receiver, landing, revocations, number, name, this::remove);
    byNumber.put(number, stream);
    byName.put(name, stream);
    return stream;
  }

  private void refuse(long number, Reason reason) {
    connection.out().begin(FrameType.RESET, number).reason(reason).end();
  }

  private static long limit(FrameReader frame) {
    long limit = frame.i64();
    ProtocolException.check(limit >= 0, "a limit is negative");
    return limit;
  }

  private static String tooMany() {
    return "a link holds at most " + Limits.STREAMS + " open streams";
  }
}
