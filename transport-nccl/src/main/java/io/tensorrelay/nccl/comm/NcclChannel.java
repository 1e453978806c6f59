package io.tensorrelay.nccl.comm;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.CopyBatch;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.cuda.TicketStream;
import io.tensorrelay.nccl.ffi.Malloc;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.PairChannel;
import java.util.concurrent.atomic.AtomicBoolean;

/// A blocking communicator of one or two ranks, with its stream.
///
/// A group is collected in Java and issued within [#end()], so NCCL's thread-local group is never
/// left open.
final class NcclChannel implements PairChannel {
  private final Nccl nccl;
  private final Gpu gpu;
  private final TicketStream stream;
  private final long communicator;
  private final int peer;
  private final SpareBuffers packBuffers;
  private final long packBuffer;
  private final CopyBatch batch;
  private final Packer.Copies copies;
  private final Group group = new Group();
  private final Group packed = new Group();
  private final AtomicBoolean ended = new AtomicBoolean();
  private boolean begun;

  NcclChannel(
      Nccl nccl,
      Gpu gpu,
      TicketStream stream,
      long communicator,
      int peer,
      SpareBuffers packBuffers,
      long packBuffer) {
    this.nccl = nccl;
    this.gpu = gpu;
    this.stream = stream;
    this.communicator = communicator;
    this.peer = peer;
    this.packBuffers = packBuffers;
    this.packBuffer = packBuffer;
    this.batch = gpu.newBatch(stream);
    this.copies = batch::add;
    // No ticket follows the warm-up.
    stream.setUntracked(true);
    gpu.gate().add(stream);
  }

  /// Exchanges `bytes` both ways during the warm-up, without taking the gate: a first launch waits
  /// for the peer's, and ranks that held their gates meanwhile could wait in a circle.
  void exchange(long source, long destination, long bytes) {
    group.add(true, source, bytes);
    group.add(false, destination, bytes);
    stream.enter();
    try {
      launch();
    } finally {
      stream.leave();
    }
  }

  boolean hasDrained() {
    return gpu.context().call(() -> gpu.driver().isStreamIdle(stream.handle()));
  }

  void endWarmUp() {
    stream.setUntracked(false);
    if (leads()) {
      gpu.gate().addLeader(stream);
    }
  }

  private boolean leads() {
    return peer == 1;
  }

  @Override
  public boolean tryBegin() {
    if (begun || ended.get()) {
      throw new IllegalStateException(begun ? "a group is already open" : "the channel has ended");
    }
    begun = leads() ? gpu.gate().tryLead() : gpu.gate().tryEnter();
    return begun;
  }

  @Override
  public void send(long address, long bytes) {
    checkBegun();
    group.add(true, address, bytes);
  }

  @Override
  public void receive(long address, long bytes) {
    checkBegun();
    group.add(false, address, bytes);
  }

  @Override
  public long end() {
    checkBegun();
    try {
      stream.enter();
      try {
        launch();
        return stream.ticket();
      } finally {
        stream.leave();
      }
    } catch (NativeFailureException e) {
      stream.setUntracked(true);
      throw e;
    } finally {
      begun = false;
      group.clear();
      gpu.gate().leave();
    }
  }

  /// The stream orders the three steps, and so also one group's use of the buffer before the next.
  private void launch() {
    try {
      group.check();
      long padded = Packer.pack(group, true, packBuffer, copies, packed);
      if (padded > 0) {
        // The gaps go out too, and would carry bytes of earlier groups.
        gpu.driver().clear(packBuffer, padded, stream.handle());
      }
      batch.flush();
      var _ = Packer.pack(group, false, packBuffer + Packer.BUFFER_BYTES, copies, packed);
      post(packed);
      batch.flush();
    } finally {
      group.clear();
      packed.clear();
      batch.clear();
    }
  }

  private void post(Group operations) {
    nccl.groupStart();
    try {
      for (int i = 0; i < operations.size(); i++) {
        long address = operations.address(i);
        if (operations.isSend(i)) {
          nccl.send(address, operations.bytes(i), peer, communicator, stream.handle());
        } else {
          nccl.receive(address, operations.bytes(i), peer, communicator, stream.handle());
        }
      }
    } finally {
      nccl.groupEnd();
    }
  }

  private void checkBegun() {
    if (!begun) {
      throw new IllegalStateException("no group is open");
    }
  }

  @Override
  public long finished() {
    return stream.finished();
  }

  @Override
  public void checkHealth() {
    if (ended.get()) {
      throw new IllegalStateException("the channel has ended");
    }
    nccl.checkCommunicator(communicator);
    if (!begun && !stream.isIdle()) {
      stream.check();
    }
  }

  @Override
  public void close() {
    endWith(() -> nccl.destroy(communicator));
  }

  @Override
  public void abort() {
    endWith(() -> nccl.abort(communicator));
  }

  /// Neither way of ending takes the gate, since both may wait for the peer.
  private void endWith(Runnable call) {
    if (!ended.compareAndSet(false, true)) {
      return;
    }
    try {
      gpu.gate().end(stream, () -> gpu.context().run(call));
      stream.close();
      packBuffers.give(packBuffer);
      Malloc.trim();
    } finally {
      gpu.gate().remove(stream);
    }
  }
}
