package io.tensorrelay.reactive.stream;

import static java.util.Objects.requireNonNull;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.transfer.Inbox;
import io.tensorrelay.reactive.transfer.Outbox;
import io.tensorrelay.reactive.transfer.Receiver;
import io.tensorrelay.reactive.transfer.Sender;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.reactive.wire.Reason;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// The named streams of one link, and how the two sides come to hold the same one. For the loop.
///
/// The side that opens a stream numbers it: the lower rank evenly, the higher oddly. If both open
/// one name at once, the lower rank's number stands and the higher rank joins that.
public final class StreamTable {
  private static final Reason SUPERSEDED = Reason.cancelled("both sides opened it");

  private final Wiring wiring;
  private final Sender sender;
  private final Receiver receiver;
  private final Server server;
  private final LongObjectHashMap<NamedStream> byNumber = new LongObjectHashMap<>();
  private final Map<String, NamedStream> byName = new LinkedHashMap<>();

  /// What this side opened each stream with, until the peer has joined it.
  private final Map<NamedStream, Map<String, String>> unjoined = new HashMap<>();

  /// Those of them that the peer has opened too, by the peer's number.
  private final LongObjectHashMap<NamedStream> crossed = new LongObjectHashMap<>();

  private final boolean higher;
  private final boolean alone;
  private long nextNumber;
  private long lastPeerNumber;
  private @Nullable Cause closed;

  public StreamTable(Wiring wiring, Sender sender, Receiver receiver, Server server) {
    this.wiring = wiring;
    this.sender = sender;
    this.receiver = receiver;
    this.server = server;
    this.higher = wiring.host().rank() > wiring.peer().rank();
    this.alone = wiring.host().rank() == wiring.peer().rank();
    this.nextNumber = Outbox.FIRST_NAMED + (higher ? 1 : 0);
  }

  /// A handle on the stream with this name, which is opened or claimed. Callable from any thread.
  public TensorStream open(String name, Map<String, String> attributes, long takeUpNs) {
    if (name.isEmpty()) {
      throw new IllegalArgumentException("a stream needs a name");
    }
    Limits.checkName("the stream's name", name);
    Map<String, String> copy = Map.copyOf(attributes);
    Limits.checkAttributes(copy);
    StreamHandle handle = new StreamHandle(wiring, sender.revocations(), name);
    wiring.loop().execute(() -> handle.bind(claim(name, copy, takeUpNs)));
    return handle;
  }

  /// Whether a name is for the relay's own use, and so is never served.
  public static boolean isReserved(String name) {
    return name.startsWith("\0");
  }

  public void describe(Survey survey) {
    byNumber.values().forEach(stream -> stream.describe(survey));
  }

  public int size() {
    return byNumber.size();
  }

  public @Nullable Inbox inbox(long number) {
    NamedStream stream = byNumber.get(number);
    return stream == null ? null : stream.inbox;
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
    } else if (type == FrameType.LIMIT && number == Outbox.DEFAULT_STREAM) {
      sender.defaultOutbox().onLimit(limit(frame), frame.flag());
    } else if (type == FrameType.RESET && crossed.containsKey(number)) {
      onCrossedReset(crossed.remove(number), frame.reason());
    } else if (stream != null) {
      // Without one, the frame crossed this side's end of the stream.
      switch (type) {
        case JOIN -> onJoin(stream, frame.attributes());
        case LIMIT -> stream.onLimit(limit(frame), frame.flag());
        case END -> stream.onEnd(frame.attributes());
        case STOP -> stream.onStop(frame.reason());
        default -> {
          Reason reason = frame.reason();
          stream.onReset(reason, reason.from(wiring.peer().label(), stream.subject()));
        }
      }
    }
  }

  public void cleanup(String requestId, Reason reason, Cause cause) {
    NamedStream stream = byName.get(requestId);
    if (stream != null) {
      stream.reset(reason, cause);
    }
  }

  /// Shows the server the streams that nobody has claimed.
  public void offerUnclaimed() {
    List.copyOf(byName.values()).stream().filter(stream -> !stream.held).forEach(this::offer);
  }

  /// Refuses new streams.
  public void beginClose(Cause cause) {
    closed = cause;
  }

  /// Fails every stream, because the link is down.
  public void stop(Cause cause) {
    closed = cause;
    List.copyOf(byName.values())
        .forEach(stream -> stream.onReset(Reason.cancelled("the link is down"), cause));
  }

  void remove(NamedStream stream) {
    byNumber.remove(stream.number);
    byName.remove(stream.name, stream);
    unjoined.remove(stream);
    crossed.remove(stream.crossedNumber);
  }

  private NamedStream claim(String name, Map<String, String> attributes, long takeUpNs) {
    NamedStream stream = byName.get(name);
    if (stream != null) {
      if (!stream.held) {
        join(stream, attributes);
      }
      return stream;
    }
    Cause refusal = closed != null ? closed : refusalOfMore();
    stream = add(nextNumber, name);
    nextNumber += 2;
    stream.held = true;
    if (refusal != null) {
      stream.onReset(Reason.cancelled("it was never opened"), refusal);
    } else {
      unjoined.put(stream, attributes);
      stream.mayBeSeen = true;
      wiring.begin(FrameType.OPEN, stream.number).string(name).attributes(attributes).end();
      stream.awaitJoin(takeUpNs);
    }
    return stream;
  }

  private @Nullable Cause refusalOfMore() {
    if (size() >= Limits.STREAMS) {
      return _ -> new RejectedException(tooMany(), true);
    }
    return wiring.out().backlog() < Limits.BACKLOG_BYTES
        ? null
        : _ ->
            new RejectedException(
                wiring.peer().label() + " has yet to read the streams that were opened before",
                true);
  }

  private void onOpen(long number, String name, Map<String, String> attributes) {
    if (alone) {
      NamedStream own = byNumber.get(number);
      if (own != null) {
        onJoin(own, attributes);
      }
      return;
    }
    ProtocolException.check(
        number >= Outbox.FIRST_NAMED
            && number > lastPeerNumber
            && (number % 2 == 0) == higher
            && !name.isEmpty(),
        "OPEN has a wrong number or no name");
    lastPeerNumber = number;
    NamedStream rival = byName.get(name);
    if (rival != null && unjoined.containsKey(rival)) {
      if (higher) {
        yieldTo(number, rival, attributes);
      } else {
        crossed.remove(rival.crossedNumber);
        rival.crossedNumber = number;
        crossed.put(number, rival);
      }
    } else if (rival != null) {
      refuse(number, new Reason(Reason.Kind.BUSY, "a stream of that name is still open"));
    } else if (closed != null) {
      refuse(number, new Reason(Reason.Kind.CLOSED, ""));
    } else if (size() >= Limits.STREAMS) {
      refuse(number, new Reason(Reason.Kind.BUSY, tooMany()));
    } else {
      NamedStream stream = add(number, name);
      stream.mayBeSeen = true;
      stream.onAttributes(attributes);
      // Behind the commands, among which there may be a claim that was made before this frame came.
      wiring
          .loop()
          .execute(() -> {
            if (!stream.held && stream.equals(byNumber.get(number))) {
              offer(stream);
            }
          });
    }
  }

  /// The peer gives up its number to join this side's, or has ended the stream before it could.
  private void onCrossedReset(NamedStream own, Reason reason) {
    if (!reason.equals(SUPERSEDED)) {
      own.reset(reason, reason.from(wiring.peer().label(), own.subject()));
    }
  }

  private void yieldTo(long number, NamedStream own, Map<String, String> peerAttributes) {
    refuse(own.number, SUPERSEDED);
    byNumber.remove(own.number);
    own.number = number;
    byNumber.put(number, own);
    own.onAttributes(peerAttributes);
    join(own, requireNonNull(unjoined.remove(own)));
  }

  private void onJoin(NamedStream stream, Map<String, String> attributes) {
    ProtocolException.check(
        unjoined.remove(stream) != null, "JOIN names a stream that is not waiting for one");
    stream.onAttributes(attributes);
    stream.join();
  }

  private void offer(NamedStream stream) {
    if (isReserved(stream.name)) {
      return;
    }
    server.offer(
        stream,
        () -> {
          join(stream, Map.of());
          StreamHandle handle = new StreamHandle(wiring, sender.revocations(), stream.name);
          handle.bind(stream);
          return handle;
        });
  }

  private void join(NamedStream stream, Map<String, String> attributes) {
    stream.held = true;
    wiring.begin(FrameType.JOIN, stream.number).attributes(attributes).end();
    stream.join();
  }

  private NamedStream add(long number, String name) {
    NamedStream stream = new NamedStream(this, wiring, sender, receiver, number, name);
    byNumber.put(number, stream);
    byName.put(name, stream);
    return stream;
  }

  private void refuse(long number, Reason reason) {
    wiring.begin(FrameType.RESET, number).reason(reason).end();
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
