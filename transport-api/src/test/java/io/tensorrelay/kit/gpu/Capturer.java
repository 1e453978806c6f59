package io.tensorrelay.kit.gpu;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;

/// A thread of the application's that captures CUDA graphs again and again.
public final class Capturer implements AutoCloseable {
  private static final long CAPTURE_NS = 2_000_000;

  private final CompletableFuture<Void> capturing = new CompletableFuture<>();
  private final CompletableFuture<Void> ended;
  private volatile boolean closed;

  /// Returns once the first capture has begun.
  public Capturer() {
    ended = CompletableFuture.runAsync(this::run, task -> Thread.ofPlatform().start(task));
    CompletableFuture.anyOf(capturing, ended).join();
  }

  private void run() {
    try (UserCuda cuda = new UserCuda()) {
      long memory = cuda.allocate(256);
      while (!closed) {
        cuda.capture(
            memory,
            memory + 128,
            () -> {
              capturing.complete(null);
              LockSupport.parkNanos(CAPTURE_NS);
            });
      }
      cuda.free(memory);
    }
  }

  /// Fails if any capture did.
  @Override
  public void close() {
    closed = true;
    ended.join();
  }
}
