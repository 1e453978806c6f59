package io.tensorrelay.reactive.channel.direct;

import io.tensorrelay.Transport;
import io.tensorrelay.reactive.channel.pull.Location;
import io.tensorrelay.reactive.channel.pull.PullChannel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.util.Map;

/// The channel between engines in one JVM, which copy from each other's memory as it is.
public final class DirectChannel extends PullChannel {
  private static final Transport TRANSPORT = new Transport("direct", "both sides are in this JVM");

  private final Map<Long, Region> own;
  private final Map<Long, Region> peers;
  private long nextKey;

  /// A channel over two concurrent maps, which the peer has the other way round.
  public static ChannelTable.Choice open(
      ChannelContext context, Map<Long, Region> own, Map<Long, Region> peers) {
    return new ChannelTable.Choice(new DirectChannel(context, own, peers), TRANSPORT);
  }

  private DirectChannel(ChannelContext context, Map<Long, Region> own, Map<Long, Region> peers) {
    super(context);
    this.own = own;
    this.peers = peers;
  }

  @Override
  public boolean reaches(Span source) {
    return true;
  }

  @Override
  protected long exposeRegion(Region source) {
    own.put(nextKey, source);
    return nextKey++;
  }

  @Override
  public void conceal(long key) {
    own.remove(key);
  }

  @Override
  protected void pull(long key, Location where, Span destination, CopyListener listener) {
    Region source = exposed(key, where, destination.bytes());
    context.memories().copier().copy(destination, where.in(source, destination.bytes()), listener);
  }

  @Override
  public void borrow(long key, long offset, long bytes, Borrower borrower) {
    Region source = exposed(key, new Location(offset, null, 0), bytes);
    borrower.onBorrowed(viewOf(source, offset, bytes), () -> {});
  }

  private Region exposed(long key, Location where, long bytes) {
    Region source = peers.get(key);
    if (source == null) {
      throw new ProtocolException("an offer names no memory");
    }
    where.check(bytes, source.byteSize());
    return source;
  }

  @Override
  public boolean needsPeerToLetGo() {
    return true;
  }
}
