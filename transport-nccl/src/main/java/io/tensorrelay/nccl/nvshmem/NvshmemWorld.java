package io.tensorrelay.nccl.nvshmem;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nvshmem;
import io.tensorrelay.spi.SymmetricHeap;
import java.util.Base64;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Supplier;

/// The process's one NVSHMEM world, which lasts from the first allocation to the last free.
///
/// Its calls are collective and cannot be aborted, and one that hangs keeps the lock for good. So
/// nothing waits for the lock without a limit.
final class NvshmemWorld {
  private static final String PROCESS = UUID.randomUUID().toString();
  private static final long LOCK_LIMIT_S = 30;

  private final ReentrantLock lock = new ReentrantLock();
  private List<String> members = List.of();
  private int users;
  private int status;
  private volatile boolean broken;

  /// Makes calls that nothing else comes between.
  <T> T with(Gpu gpu, Supplier<T> calls) {
    try {
      if (!lock.tryLock(LOCK_LIMIT_S, TimeUnit.SECONDS)) {
        throw new NativeFailureException("NVSHMEM is still in an earlier collective call");
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new NativeFailureException("waiting for NVSHMEM was interrupted");
    }
    try {
      if (broken) {
        throw new NativeFailureException(
            "NVSHMEM's world has failed or lost a rank, and cannot be rebuilt within this process");
      }
      return gpu.context().call(calls);
    } finally {
      lock.unlock();
    }
  }

  /// Takes a share in the world, and returns its status. Collective.
  int enter(Nvshmem nvshmem, Gpu gpu, SymmetricHeap.Team team) {
    List<String> wanted = team.agree(() -> PROCESS + " " + gpu.device());
    List<String> ids =
        team.agree(() ->
            with(
                gpu,
                () -> {
                  checkMembers(wanted);
                  return users > 0
                      ? "open"
                      : team.rank() == 0
                          ? Base64.getEncoder().encodeToString(nvshmem.uniqueId())
                          : "";
                }));
    if (ids.contains("open") && ids.stream().distinct().count() > 1) {
      throw new IllegalStateException(
          "some ranks have closed their NVSHMEM memory, and others not yet");
    }
    return with(
        gpu,
        () -> {
          if (users == 0) {
            members = wanted;
            broken = true;
            status =
                nvshmem.init(Base64.getDecoder().decode(ids.getFirst()), team.rank(), team.size());
            broken = false;
          }
          users++;
          return status;
        });
  }

  private void checkMembers(List<String> wanted) {
    if (wanted.stream().map(member -> member.substring(0, member.indexOf(' '))).distinct().count()
        < wanted.size()) {
      throw new IllegalStateException("NVSHMEM needs a process for each rank");
    }
    if (users > 0 && !members.equals(wanted)) {
      throw new IllegalStateException(
          "NVSHMEM has one world at a time, and the open one has other ranks, another order or another GPU");
    }
  }

  /// Gives up a share, after `last`. Collective.
  void leave(Nvshmem nvshmem, Gpu gpu, Runnable last) {
    var _ =
        with(
            gpu,
            () -> {
              last.run();
              if (--users == 0) {
                nvshmem.finish();
              }
              return users;
            });
  }

  /// Makes no more calls, since they would wait for a rank that is gone.
  void abandon() {
    broken = true;
  }
}
