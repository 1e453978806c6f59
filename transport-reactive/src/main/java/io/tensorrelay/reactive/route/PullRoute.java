package io.tensorrelay.reactive.route;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.memory.Staging;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.List;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// A route on which the receiver copies straight out of the sender's memory.
public abstract class PullRoute extends Route {
  /// A short first list starts the copy, and the rest is passed on while that runs.
  private static final int FIRST_RUNS = 8192;

  private final LongObjectHashMap<Loan> loans = new LongObjectHashMap<>();
  private long nextLoan;
  private @Nullable Cause stopped;

  private record Loan(long key, CopyListener listener) {}

  protected PullRoute(RouteContext context, @Nullable Staging staging) {
    super(context, staging);
  }

  /// Lets the peer read a region, and returns the key that names it. It may write a frame.
  public abstract long lend(Region source);

  /// Ends what [#lend] began.
  public void recall(long key) {}

  /// Fills `destination` from the peer's region with this key. Key and location are untrusted.
  public abstract void pull(long key, Location where, Span destination, CopyListener listener);

  /// A chunk's frame may list its runs, so frames that the peer has not read are what to bound.
  @Override
  public final boolean hasRoom() {
    return context.out().backlog() < Limits.FRAME_BYTES;
  }

  @Override
  public final long maxChunkBytes(Span source) {
    return source.bytesInRuns(source.skip() == 0 ? FIRST_RUNS : Location.MAX_RUNS);
  }

  @Override
  public final void send(Span source, Supplier<FrameWriter> header, CopyListener listener) {
    long key = lend(source.region());
    long loan = nextLoan++;
    loans.put(loan, new Loan(key, listener));
    Location.write(header.get().i64(loan).i64(key), source).end();
  }

  @Override
  public final void receive(Span destination, FrameReader frame, CopyListener listener) {
    long loan = frame.i64();
    pull(
        frame.i64(),
        Location.read(frame),
        destination,
        CopyListener.before(
            listener,
            failure -> {
              context.begin(FrameType.TAKEN).i64(loan).end();
              listener.onCopied(failure);
            }));
  }

  @Override
  public void onFrame(FrameType type, FrameReader frame) {
    ProtocolException.check(type == FrameType.TAKEN, "a frame does not belong to this transport");
    Loan loan = loans.remove(frame.i64());
    if (loan == null) {
      throw new ProtocolException("TAKEN names no chunk");
    }
    recall(loan.key());
    loan.listener().onCopied(null);
  }

  @Override
  public void stop(Cause cause, boolean orderly) {
    stopped = cause;
    if (!lendsUntilPeerLetsGo()) {
      failLoans();
    }
  }

  @Override
  public void onPeerLetGo() {
    failLoans();
  }

  private void failLoans() {
    List<Loan> open = List.copyOf(loans.values());
    loans.clear();
    for (Loan loan : open) {
      recall(loan.key());
      loan.listener().onCopied(stopped);
    }
  }
}
