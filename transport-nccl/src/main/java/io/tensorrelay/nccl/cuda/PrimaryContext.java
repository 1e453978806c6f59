package io.tensorrelay.nccl.cuda;

import static java.lang.foreign.ValueLayout.JAVA_INT;

import io.tensorrelay.nccl.ffi.Driver;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.function.Supplier;

/// A GPU's primary context, the one that the CUDA runtime and PyTorch use too. Thread-safe.
///
/// Every call into CUDA, NCCL or NVSHMEM that needs a context goes through here, and so runs in the
/// relaxed capture mode. In the default mode, a query or an allocation fails while any thread
/// captures a graph, and breaks that capture too.
public final class PrimaryContext {
  private static final int RELAXED = 2;

  private static final Executor PLATFORM_THREADS =
      Executors.newCachedThreadPool(
          Thread.ofPlatform().name("tensor-relay-cuda-", 0).daemon().factory());

  private final Driver driver;
  private final long handle;

  PrimaryContext(Driver driver, int ordinal) {
    this.driver = driver;
    this.handle = driver.retainPrimaryContext(ordinal);
  }

  /// Runs driver calls in this context, and leaves the thread's own context and capture mode as
  /// they were.
  public <T> T call(Supplier<T> calls) {
    if (Thread.currentThread().isVirtual()) {
      return callOnPlatformThread(calls);
    }
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment scratch = arena.allocate(JAVA_INT);
      int mode = driver.exchangeCaptureMode(RELAXED, scratch);
      try {
        driver.pushContext(handle);
        try {
          return calls.get();
        } finally {
          driver.popContext();
        }
      } finally {
        var _ = driver.exchangeCaptureMode(mode, scratch);
      }
    }
  }

  /// As [#call], without a result.
  public void run(Runnable calls) {
    var _ =
        call(() -> {
          calls.run();
          return true;
        });
  }

  /// A context is current on an OS thread, and a virtual thread may change that between two calls.
  private <T> T callOnPlatformThread(Supplier<T> calls) {
    try {
      return CompletableFuture.supplyAsync(() -> call(calls), PLATFORM_THREADS).join();
    } catch (CompletionException e) {
      throw e.getCause() instanceof RuntimeException cause ? cause : e;
    }
  }

  /// Makes this context current on a platform thread, without allocating. A thread that had none
  /// keeps it, so that its next entry is a single query.
  ///
  /// @param scratch eight bytes that no other thread uses meanwhile
  /// @return what to give to [#leave]
  int enter(MemorySegment scratch) {
    boolean pushed = makeCurrent(scratch);
    return (driver.exchangeCaptureMode(RELAXED, scratch) << 1) | (pushed ? 1 : 0);
  }

  private boolean makeCurrent(MemorySegment scratch) {
    long current = driver.currentContext(scratch);
    if (current == handle) {
      return false;
    }
    if (current == 0) {
      driver.setContext(handle);
      return false;
    }
    driver.pushContext(handle);
    return true;
  }

  void leave(int entered, MemorySegment scratch) {
    var _ = driver.exchangeCaptureMode(entered >> 1, scratch);
    if ((entered & 1) != 0) {
      driver.popContext();
    }
  }
}
