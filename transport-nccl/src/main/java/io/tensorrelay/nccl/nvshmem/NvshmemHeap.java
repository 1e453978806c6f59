package io.tensorrelay.nccl.nvshmem;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nvshmem;
import io.tensorrelay.spi.NativeHandles;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.spi.SymmetricSettings;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The `nvshmem` provider. What NVSHMEM would end the process over is refused here, on all ranks.
public final class NvshmemHeap implements SymmetricHeap {
  /// The heap grows in steps of this, unless `NVSHMEM_CUMEM_GRANULARITY` says otherwise.
  private static final long GROWTH_BYTES = 512L << 20;

  private static final NvshmemWorld WORLD = new NvshmemWorld();
  private static final AtomicLong ALLOCATED = new AtomicLong();

  private final Nvshmem nvshmem;
  private final Gpu gpu;

  public NvshmemHeap(Nvshmem nvshmem, Gpu gpu) {
    this.nvshmem = nvshmem;
    this.gpu = gpu;
  }

  @Override
  public Segment allocate(Team team, SymmetricSettings settings) {
    checkRoom(team, settings.bytes() + settings.alignment());
    int status = WORLD.enter(nvshmem, gpu, team);
    List<String> statuses = agreeOrAbandon(team, () -> String.valueOf(status));
    if (settings.teamStride() > 0 && statuses.contains(String.valueOf(Nvshmem.SHARED_GPU))) {
      WORLD.leave(nvshmem, gpu, () -> {});
      throw new IllegalStateException("NVSHMEM forbids teams while ranks share a GPU without MPS");
    }
    Heap heap = WORLD.with(gpu, () -> new Heap(team, settings));
    List<String> got = agreeOrAbandon(team, () -> String.valueOf(heap.own != 0));
    if (got.contains("false")) {
      heap.free(!got.contains("true"));
      throw new RejectedException("NVSHMEM has no room for " + settings.bytes() + " bytes", true);
    }
    return heap;
  }

  private static List<String> agreeOrAbandon(Team team, Supplier<String> step) {
    try {
      return team.agree(step);
    } catch (RuntimeException e) {
      WORLD.abandon();
      throw e;
    }
  }

  /// All ranks hold their trial allocations at once, since they may share a GPU.
  private void checkRoom(Team team, long bytes) {
    AtomicLong trial = new AtomicLong();
    try {
      var _ =
          team.agree(() -> {
            long limit = HeapLimit.of(System.getenv());
            if (bytes > limit - ALLOCATED.get()) {
              throw new RejectedException(
                  "NVSHMEM's heap is limited to " + limit + " bytes", false);
            }
            trial.set(gpu.allocate(bytes + GROWTH_BYTES));
            if (trial.get() == 0) {
              throw new RejectedException(
                  gpu.device() + " has no room for " + bytes + " bytes of NVSHMEM's heap", true);
            }
            return "";
          });
    } finally {
      if (trial.get() != 0) {
        gpu.free(trial.get());
      }
    }
    var _ = team.agree(() -> "");
  }

  private final class Heap implements Segment {
    private final long bytes;
    private final long own;
    private final long[] addresses;
    private int strided = Nvshmem.WORLD;
    private boolean freed;

    Heap(Team team, SymmetricSettings settings) {
      bytes = settings.bytes() + settings.alignment();
      own = nvshmem.allocate(settings.alignment(), settings.bytes());
      ALLOCATED.addAndGet(bytes);
      addresses = new long[team.size()];
      Arrays.setAll(
          addresses, pe -> own == 0 || pe == team.rank() ? own : nvshmem.peerAddress(own, pe));
      int stride = settings.teamStride();
      for (int start = 0; start < stride; start++) {
        int made = nvshmem.splitStrided(start, stride, team.size() / stride);
        strided = start == team.rank() % stride ? made : strided;
      }
    }

    @Override
    public long address(int rank) {
      return addresses[rank];
    }

    @Override
    public NativeHandles handles() {
      return new NativeHandles(0, 0, 0, strided);
    }

    @Override
    public void barrier(@Nullable Long stream) {
      var _ =
          WORLD.with(
              gpu,
              () -> {
                if (freed) {
                  throw new RelayClosedException("the symmetric memory is closed", Arrival.NO);
                }
                if (stream == null) {
                  nvshmem.barrier();
                } else {
                  nvshmem.barrierOn(stream);
                }
                return true;
              });
    }

    @Override
    public void free(boolean together) {
      if (!together) {
        WORLD.abandon();
        return;
      }
      WORLD.leave(
          nvshmem,
          gpu,
          () -> {
            freed = true;
            ALLOCATED.addAndGet(-bytes);
            if (strided != Nvshmem.WORLD) {
              nvshmem.destroyTeam(strided);
            }
            if (own != 0) {
              nvshmem.free(own);
            }
          });
    }
  }
}
