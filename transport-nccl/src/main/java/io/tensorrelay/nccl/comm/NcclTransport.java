package io.tensorrelay.nccl.comm;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.cuda.TicketStream;
import io.tensorrelay.nccl.ffi.Malloc;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.PairChannel;
import io.tensorrelay.spi.PairedTransport;
import java.util.Map;

/// The `nccl` transport: a communicator for each pair, so that one peer's trouble stays its own.
public final class NcclTransport extends NcclOnGpu implements PairedTransport {
  /// The kernels of all pairs must fit on the GPU at once, beside the application's. A channel to
  /// itself waits for no peer, and so needs no cap.
  private static final int MAX_CTAS = 8;

  private final WarmUp warmUp;
  private final SpareBuffers packBuffers;

  public NcclTransport(Nccl nccl, Gpu gpu) {
    super(nccl, gpu);
    this.warmUp = new WarmUp(gpu);
    this.packBuffers = new SpareBuffers(gpu, 2 * Packer.BUFFER_BYTES);
  }

  /// A pair's leader launches before it tells the follower to, so a launch must not wait.
  public static void checkLaunchesReturn(Map<String, String> environment) {
    String blocking = environment.getOrDefault("CUDA_LAUNCH_BLOCKING", "").strip();
    if (!blocking.matches("0*")) {
      throw new NativeFailureException(
          "the nccl transport cannot work with CUDA_LAUNCH_BLOCKING="
              + blocking
              + ", since each launch would wait for the peer's: unset it, or use cuda-ipc or tcp");
    }
  }

  @Override
  public PairChannel connect(byte[] id, int rank, int size) {
    if (size < 1 || size > 2 || rank < 0 || rank >= size) {
      throw new IllegalArgumentException("a pair has no rank " + rank + " of " + size);
    }
    int peer = size - 1 - rank;
    NcclChannel channel = join(id, rank, size, peer);
    try {
      warmUp.run(channel, rank, peer);
    } catch (RuntimeException e) {
      Thread.ofPlatform().name("tensor-relay-nccl-abort").daemon().start(channel::abort);
      throw e;
    }
    channel.endWarmUp();
    // NCCL frees tens of megabytes as it sets up and ends, which would stay resident in the heap.
    Malloc.trim();
    return channel;
  }

  private NcclChannel join(byte[] id, int rank, int size, int peer) {
    int unset = Nccl.Config.UNSET;
    Nccl.Config config =
        size == 1 ? new Nccl.Config(unset, unset, unset) : new Nccl.Config(1, MAX_CTAS, unset);
    long packBuffer = packBuffers.take();
    TicketStream stream = gpu.newStream();
    try {

      long communicator = gpu.context().call(() -> nccl.init(id, rank, size, config));
      return new NcclChannel(nccl, gpu, stream, communicator, peer, packBuffers, packBuffer);
    } catch (RuntimeException e) {
      stream.close();
      packBuffers.give(packBuffer);
      throw e;
    }
  }
}
