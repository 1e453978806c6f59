package io.tensorrelay.cli;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/// Keeps a signalled process alive until its command has printed how it ended. Thread-safe.
final class Exit {
  private static final Duration PRINT_LIMIT = Duration.ofSeconds(1);

  private final CompletableFuture<Boolean> reported = new CompletableFuture<>();

  /// At exit, runs `stop` and waits for [#reported()]. After `limit` it prints `overdue` instead.
  void onSignal(Runnable stop, Duration limit, String overdue) {
    Runnable hook =
        () -> {
          stop.run();
          if (!await(reported, limit)) {
            print(overdue);
          }
        };
    Runtime.getRuntime().addShutdownHook(new Thread(hook, "tensor-relay-exit"));
  }

  void reported() {
    reported.complete(true);
  }

  /// A stalled terminal blocks its writer, and the JVM would wait for a blocked hook for good.
  private static void print(String message) {
    CompletableFuture<Boolean> printed = new CompletableFuture<>();
    Thread.ofPlatform()
        .daemon()
        .start(() -> {
          System.err.println("tensor-relay: " + message);
          printed.complete(true);
        });
    var _ = await(printed, PRINT_LIMIT);
  }

  private static boolean await(CompletableFuture<Boolean> done, Duration limit) {
    return done.completeOnTimeout(false, limit.toMillis(), TimeUnit.MILLISECONDS).join();
  }
}
