package io.tensorrelay.reactive.engine.receive;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.Writes;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.memory.Block;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Span;
import org.jspecify.annotations.Nullable;

/// The memory that one link's sender may write its tensors into. For the loop.
///
/// The sender asks for each grant, and uses it once or waives it. A grant counts against a budget
/// of its own until a tensor has taken it over or been copied out of it.
public final class Grants {
  private static final long LINK_BYTES = 128 << 20;
  private static final long ENGINE_BYTES = 1 << 30;

  private final Loop loop;
  private final FrameWriter out;
  private final Copier copier;
  private final Budget.Account account;
  private final @Nullable Writes onHost;
  private final @Nullable Writes onGpu;
  private final LongObjectHashMap<Block> unused = new LongObjectHashMap<>(1);
  private long lastNumber;
  private long bytes;
  private boolean stopped;

  public Grants(Loop loop, Connection connection, Copier copier, Budget budget) {
    this.loop = loop;
    this.out = connection.out();
    this.copier = copier;
    this.account = budget.open(() -> {});
    this.onHost = connection.grants() ? connection.channels().writesInto(false) : null;
    this.onGpu = connection.grants() ? connection.channels().writesInto(true) : null;
  }

  /// The budget that the links of one engine share.
  public static Budget newBudget() {
    return new Budget(LINK_BYTES, ENGINE_BYTES);
  }

  /// The pool memory that they take, which no tensor holds.
  public long bytes() {
    return bytes;
  }

  public void onWant(FrameReader frame) {
    boolean gpu = frame.flag();
    long size = frame.i64();
    int count = frame.count(Limits.WANTED_GRANTS);
    Writes writes = gpu ? onGpu : onHost;
    if (writes == null || size == 0 || size != Limits.grantFor(size, gpu)) {
      throw new ProtocolException("this link has no such grants");
    }
    for (int i = 0; i < count; i++) {
      if (account.tryCharge(size)) {
        find(writes, size);
      } else {
        answer(0, writes, size, 0, 0);
      }
    }
  }

  public void onWaive(FrameReader frame) {
    free(remove(frame.i64()));
  }

  /// What a LIMIT says of a subscriber whose GPU tensors land there.
  Interest interest(boolean landsOnGpu) {
    if ((landsOnGpu ? onGpu : onHost) == null) {
      return Interest.SUBSCRIBED;
    }
    return landsOnGpu ? Interest.GRANTS_GPU : Interest.GRANTS_HOST;
  }

  /// Takes out the grant that an offer of this size names. The caller frees it or hands it over.
  Block use(long number, long tensorBytes) {
    Block grant = remove(number);
    if (grant.span().bytes() != Limits.grantFor(tensorBytes, grant.span().isOnGpu())) {
      free(grant);
      throw new ProtocolException("an offer names a grant of another size");
    }
    return grant;
  }

  /// Makes a used grant the block of its tensor.
  Block handOver(Block grant, long tensorBytes) {
    uncount(grant);
    return grant.narrowTo(tensorBytes);
  }

  void copyOut(Block grant, Span destination, CopyListener listener) {
    copier.copy(destination, grant.span().slice(0, destination.bytes()), listener);
  }

  void free(Block grant) {
    uncount(grant);
    grant.run();
  }

  void stop() {
    stopped = true;
    unused.values().forEach(this::free);
    unused.clear();
  }

  private void find(Writes writes, long size) {
    Pool pool = writes.pool();
    Block block = pool.tryTake(size);
    if (block != null) {
      onFound(writes, size, block);
      return;
    }
    pool.grow(() -> {
      Block grown = null;
      try {
        grown = pool.isScarce() ? pool.tryTake(size) : pool.take(size);
      } catch (RelayException noRoom) {
        // It is declined, and the put takes another path.
      } finally {
        Block found = grown;
        loop.execute(() -> onFound(writes, size, found));
      }
    });
  }

  private void onFound(Writes writes, long size, @Nullable Block block) {
    long key = block == null || stopped ? Channel.NO_KEY : show(writes, block);
    if (block != null && key != Channel.NO_KEY) {
      bytes += size;
      unused.put(++lastNumber, block);
      answer(lastNumber, writes, size, key, block.span().offset());
      return;
    }
    account.refund(size);
    if (block != null) {
      block.run();
    }
    answer(0, writes, size, 0, 0);
  }

  private static long show(Writes writes, Block block) {
    try {
      return writes.show(block.span());
    } catch (NativeFailureException e) {
      return Channel.NO_KEY;
    }
  }

  private void answer(long number, Writes writes, long size, long key, long offset) {
    if (!stopped) {
      out.begin(FrameType.GRANT, number)
          .flag(writes.isOnGpu())
          .i64(size)
          .i64(key)
          .i64(offset)
          .end();
    }
  }

  private Block remove(long number) {
    Block grant = unused.remove(number);
    if (grant == null) {
      throw new ProtocolException("a frame names no unused grant");
    }
    return grant;
  }

  private void uncount(Block grant) {
    bytes -= grant.span().bytes();
    account.refund(grant.span().bytes());
  }
}
