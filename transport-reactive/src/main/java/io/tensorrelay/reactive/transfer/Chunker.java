package io.tensorrelay.reactive.transfer;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.route.Route;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.function.Supplier;

/// Cuts accepted puts into chunks, taking the puts in turn, and commits each. For the loop.
final class Chunker {
  private final Wiring wiring;
  private final ArrayDeque<Put> moving = new ArrayDeque<>();

  Chunker(Wiring wiring) {
    this.wiring = wiring;
  }

  void start(Put put) {
    put.state = Put.State.MOVING;
    skipSentParts(put);
    if (hasMore(put)) {
      moving.add(put);
    } else {
      commitIfRead(put);
    }
  }

  /// Starts chunks until no route has room for one. A scattered chunk is the last of its turn,
  /// since the peer can work on its runs while the next ones are listed.
  int pump() {
    int work = 0;
    boolean listed = false;
    for (int blocked = 0; blocked < moving.size() && !listed; ) {
      Put put = moving.remove();
      if (put.isAbandoned()) {
        continue;
      }
      boolean scattered = put.parcel.span(put.part).isScattered();
      if (startChunk(put)) {
        listed = scattered;
        work++;
        blocked = 0;
      } else {
        // Back to the front once all are blocked, so that each put keeps its place in the round.
        blocked++;
      }
      if (hasMore(put)) {
        moving.add(put);
      }
    }
    return work;
  }

  /// COMMIT says that the source was read to its end before anyone could have changed it.
  void commitIfRead(Put put) {
    if (put.state == Put.State.MOVING && put.chunks == 0 && !hasMore(put) && !put.isAbandoned()) {
      put.state = Put.State.COMMITTED;
      wiring.begin(FrameType.COMMIT, put.id()).end();
    }
  }

  private boolean startChunk(Put put) {
    Span whole = put.parcel.span(put.part);
    Route route = wiring.routes().of(whole.region().device());
    boolean inPlace = route.readsInPlace(whole);
    if (!route.hasRoom() || (!inPlace && !route.staging().hasRoom())) {
      return false;
    }
    int part = put.part;
    long offset = put.offset;
    Span rest = whole.slice(offset, whole.bytes() - offset);
    long limit =
        Math.min(put.chunkLimit, inPlace ? route.maxChunkBytes(rest) : route.staging().slotBytes());
    Span source = rest.slice(0, Math.min(limit, rest.bytes()));
    Supplier<FrameWriter> header =
        () -> wiring.begin(FrameType.CHUNK, put.id()).i32(part).i64(offset).i64(source.bytes());
    put.offset += source.bytes();
    skipSentParts(put);
    put.chunks++;
    if (inPlace) {
      send(route, source, header, put);
    } else {
      stage(route, source, header, put);
    }
    return true;
  }

  private void stage(Route route, Span source, Supplier<FrameWriter> header, Put put) {
    Span slot = route.staging().take(source.bytes());
    CopyListener sent = route.staging().giveAfter(slot, put);
    wiring
        .host()
        .memories()
        .copier()
        .copy(
            slot,
            source,
            CopyListener.before(
                sent,
                failure -> {
                  if (failure != null || put.isAbandoned()) {
                    sent.onCopied(failure);
                  } else {
                    send(route, slot, header, sent);
                  }
                }));
  }

  private static void send(
      Route route, Span source, Supplier<FrameWriter> header, CopyListener listener) {
    try {
      route.send(source, header, listener);
    } catch (NativeFailureException | IllegalStateException e) {
      listener.onCopied(arrival ->
          new NativeFailureException(
              "could not send from the source: " + e.getMessage(), arrival, e));
    }
  }

  private static void skipSentParts(Put put) {
    while (hasMore(put) && put.offset == put.parcel.span(put.part).bytes()) {
      put.part++;
      put.offset = 0;
    }
  }

  private static boolean hasMore(Put put) {
    return put.part < put.parcel.leases.length;
  }
}
