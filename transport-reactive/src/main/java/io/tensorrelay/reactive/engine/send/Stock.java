package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Writes;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// The grants that one link's receiver has made, and no put has used yet. For the loop.
///
/// Each put that wants a grant asks for another, whether or not it finds one, so the stock grows to
/// what the load takes. Those that lie unused for a while are waived.
public final class Stock extends Timer {
  private static final long PERIOD_NS = 2_000_000_000;

  /// Puts that find no grant stop asking once this much of their size is on its way, in this many.
  /// With only one, a stock whose grants come a put late would never grow.
  private static final long ASKED_BYTES = 4 << 20;

  private static final int ASKED_GRANTS = 4;

  /// The receiver's memory, which stays mapped until `letGo` runs.
  record Grant(long number, Span memory, Runnable letGo) {}

  private record Size(boolean onGpu, long bytes) {}

  private static final class Shelf {
    final ArrayDeque<Grant> grants = new ArrayDeque<>();
    int asked;

    /// In this period: how many were never needed, and whether the receiver has declined one.
    int surplus;

    boolean declined;
  }

  private final Loop loop;
  private final FrameWriter out;
  private final ChannelTable channels;
  private final Copier copier;
  private final Map<Size, Shelf> shelves = new HashMap<>();
  private boolean stopped;

  Stock(Loop loop, Connection connection, Copier copier) {
    this.loop = loop;
    this.out = connection.out();
    this.channels = connection.channels();
    this.copier = copier;
  }

  /// The write of a source into a grant, if there is one. No frame may be open.
  @Nullable Write take(Span source, boolean onGpu) {
    Size size = new Size(onGpu, Limits.grantFor(source.bytes(), onGpu));
    if (size.bytes() == 0) {
      return null;
    }
    if (shelves.isEmpty()) {
      loop.schedule(this, PERIOD_NS);
    }
    Shelf shelf = shelves.computeIfAbsent(size, _ -> new Shelf());
    Grant grant = shelf.grants.pollLast();
    shelf.surplus = Math.min(shelf.surplus, shelf.grants.size());
    long most = Math.max(ASKED_GRANTS, ASKED_BYTES / size.bytes());
    if (grant != null || (!shelf.declined && shelf.asked < most)) {
      shelf.asked++;
      out.begin(FrameType.WANT).flag(onGpu).i64(size.bytes()).i32(1).end();
    }
    return grant == null ? null : new Write(copier, grant, source);
  }

  public void onGrant(FrameReader frame) {
    long number = frame.i64();
    Size size = new Size(frame.flag(), frame.i64());
    Shelf shelf = shelves.get(size);
    Writes writes = channels.writesInto(size.onGpu());
    if (shelf == null || shelf.asked == 0 || writes == null) {
      throw new ProtocolException("GRANT answers no WANT");
    }
    if (number == 0) {
      shelf.asked--;
      shelf.declined = true;
      return;
    }
    writes.find(
        frame.i64(),
        frame.i64(),
        size.bytes(),
        new Channel.Borrower() {
          @Override
          public void onBorrowed(Span memory, Runnable letGo) {
            shelf.asked--;
            if (stopped) {
              letGo.run();
            } else {
              shelf.grants.add(new Grant(number, memory, letGo));
            }
          }

          @Override
          public void onFailed(Cause failure) {
            shelf.asked--;
            shelf.declined = true;
            out.begin(FrameType.WAIVE, number).end();
          }
        });
  }

  void waive(Grant grant) {
    grant.letGo().run();
    out.begin(FrameType.WAIVE, grant.number()).end();
  }

  void stop() {
    stopped = true;
    loop.cancel(this);
    shelves.values().forEach(shelf -> shelf.grants.forEach(grant -> grant.letGo().run()));
    shelves.clear();
  }

  @Override
  protected void onDeadline() {
    for (Shelf shelf : shelves.values()) {
      for (int n = shelf.surplus; n > 0; n--) {
        waive(shelf.grants.removeFirst());
      }
      shelf.surplus = shelf.grants.size();
      shelf.declined = false;
    }
    shelves.values().removeIf(shelf -> shelf.asked == 0 && shelf.grants.isEmpty());
    if (!shelves.isEmpty()) {
      loop.schedule(this, PERIOD_NS);
    }
  }
}
