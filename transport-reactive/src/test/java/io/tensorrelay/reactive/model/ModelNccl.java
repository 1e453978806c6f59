package io.tensorrelay.reactive.model;

import io.tensorrelay.spi.PairChannel;
import io.tensorrelay.spi.PairedTransport;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;

/// A strict model of NCCL's send and receive.
///
/// Operations pair by order. There is no send buffer, so only the oldest group of each side is
/// live. A size mismatch moves the smaller size without an error, and an abort writes every ticket.
public final class ModelNccl implements PairedTransport {
  private record Operation(long address, long bytes) {}

  private record Group(ArrayDeque<Operation> sends, ArrayDeque<Operation> receives) {}

  private final ModelGpu gpu;
  private final Map<Long, Channel> waiting = new HashMap<>();
  private final AtomicLong ids = new AtomicLong();
  private final AtomicInteger operations = new AtomicInteger();
  private volatile CountDownLatch abortGate = new CountDownLatch(0);
  private volatile boolean stalled;
  volatile int largestGroup;
  volatile String version = "the model";
  volatile Runnable beforePairJoins = () -> {};

  ModelNccl(ModelGpu gpu) {
    this.gpu = gpu;
  }

  /// How many sends and receives have been posted.
  public int operations() {
    return operations.get();
  }

  /// While set, no posted operation advances.
  public void stall(boolean stall) {
    stalled = stall;
  }

  /// Makes aborts hang until the latch that this returns is counted down.
  public CountDownLatch hangAborts() {
    abortGate = new CountDownLatch(1);
    return abortGate;
  }

  @Override
  public String version() {
    return version;
  }

  @Override
  public byte[] newId() {
    return ByteBuffer.allocate(Long.BYTES).putLong(ids.incrementAndGet()).array();
  }

  @Override
  public PairChannel connect(byte[] id, int rank, int size) {
    if (size > 1) {
      beforePairJoins.run();
    }
    return join(id, size);
  }

  private synchronized PairChannel join(byte[] id, int size) {
    Channel channel = new Channel();
    long key = ByteBuffer.wrap(id).getLong();
    Channel other = size == 1 ? channel : waiting.remove(key);
    if (other == null) {
      waiting.put(key, channel);
    } else {
      channel.peer = other;
      other.peer = channel;
    }
    return channel;
  }

  private final class Channel implements PairChannel {
    private final ArrayDeque<Group> groups = new ArrayDeque<>();
    private Channel peer;
    private Group open;
    private long finished;
    private volatile boolean ended;

    @Override
    public boolean tryBegin() {
      checkHealth();
      open = gpu.progress.getAsBoolean() ? new Group(new ArrayDeque<>(), new ArrayDeque<>()) : null;
      return open != null;
    }

    @Override
    public void send(long address, long bytes) {
      open.sends().add(operation(address, bytes));
    }

    @Override
    public void receive(long address, long bytes) {
      open.receives().add(operation(address, bytes));
    }

    @Override
    public long end() {
      synchronized (ModelNccl.this) {
        groups.add(open);
        largestGroup = Math.max(largestGroup, open.sends().size() + open.receives().size());
        if (groups.size() > 2 || afterPacking(open.sends()) + afterPacking(open.receives()) > 16) {
          gpu.violations.add("so much was posted that ending the group could block");
        }
        return finished + groups.size();
      }
    }

    @Override
    public long finished() {
      synchronized (ModelNccl.this) {
        if (!stalled && !groups.isEmpty() && gpu.progress.getAsBoolean()) {
          Group theirs = peer == null ? null : peer.groups.peek();
          if (theirs != null) {
            match(groups.element().sends(), theirs.receives());
            match(theirs.sends(), groups.element().receives());
          }
          if (groups.element().sends().isEmpty() && groups.element().receives().isEmpty()) {
            groups.remove();
            finished++;
          }
        }
        return finished;
      }
    }

    @Override
    public void checkHealth() {
      if (ended) {
        gpu.violations.add("a channel was used after it was ended");
      }
    }

    @Override
    public void close() {
      synchronized (ModelNccl.this) {
        checkHealth();
        ended = true;
        if (!groups.isEmpty()) {
          gpu.violations.add("a busy channel was closed, not aborted");
        }
      }
    }

    @Override
    public void abort() {
      checkHealth();
      ended = true;
      try {
        abortGate.await();
      } catch (InterruptedException e) {
        throw new IllegalStateException(e);
      }
      synchronized (ModelNccl.this) {
        finished += groups.size();
        groups.clear();
      }
    }

    /// A channel makes one operation of three or more small ones.
    private static long afterPacking(ArrayDeque<Operation> operations) {
      long small = operations.stream().filter(each -> each.bytes() <= 64 << 10).count();
      return operations.size() - (small >= 3 ? small - 1 : 0);
    }

    private Operation operation(long address, long bytes) {
      gpu.checkRange(address, bytes);
      operations.incrementAndGet();
      return new Operation(address, bytes);
    }

    private void match(ArrayDeque<Operation> sends, ArrayDeque<Operation> receives) {
      while (!sends.isEmpty() && !receives.isEmpty()) {
        Operation send = sends.remove();
        Operation receive = receives.remove();
        if (send.bytes() != receive.bytes()) {
          gpu.violations.add(
              "a send of " + send.bytes() + " bytes met a receive of " + receive.bytes());
        }
        gpu.move(receive.address(), send.address(), Math.min(send.bytes(), receive.bytes()));
      }
    }
  }
}
