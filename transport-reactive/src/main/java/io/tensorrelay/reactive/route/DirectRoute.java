package io.tensorrelay.reactive.route;

import io.tensorrelay.Transport;
import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.Map;

/// The route between relays in one JVM, which copy from each other's memory as it is.
public final class DirectRoute extends PullRoute {
  private static final Transport TRANSPORT = new Transport("direct", "both ranks are in this JVM");

  private final Map<Long, Region> lent;
  private final Map<Long, Region> borrowed;
  private long nextKey;

  /// Routes over two concurrent maps, which the peer has the other way round.
  public static Routes routes(
      RouteContext context, Map<Long, Region> lent, Map<Long, Region> borrowed) {
    return Routes.single(new DirectRoute(context, lent, borrowed), TRANSPORT);
  }

  private DirectRoute(RouteContext context, Map<Long, Region> lent, Map<Long, Region> borrowed) {
    super(context, null);
    this.lent = lent;
    this.borrowed = borrowed;
  }

  @Override
  public boolean readsInPlace(Span source) {
    return true;
  }

  @Override
  public boolean inlines(Span source) {
    return false;
  }

  @Override
  public long lend(Region source) {
    lent.put(nextKey, source);
    return nextKey++;
  }

  @Override
  public void recall(long key) {
    lent.remove(key);
  }

  @Override
  public void pull(long key, Location where, Span destination, CopyListener listener) {
    Region source = borrowed.get(key);
    if (source == null) {
      throw new ProtocolException("an offer names no memory");
    }
    where.check(destination.bytes(), source.byteSize());
    context.memories().copier().copy(destination, where.in(source, destination.bytes()), listener);
  }

  @Override
  public boolean lendsUntilPeerLetsGo() {
    return true;
  }
}
