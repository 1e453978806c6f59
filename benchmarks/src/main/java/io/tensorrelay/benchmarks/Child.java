package io.tensorrelay.benchmarks;

import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/// A process whose output is collected, so that none of it reaches the benchmark's own.
final class Child implements AutoCloseable {
  private final String name;
  private final Process process;
  private final List<String> output = new CopyOnWriteArrayList<>();
  private final CompletableFuture<Integer> exit = new CompletableFuture<>();

  Child(String name, ProcessBuilder builder) throws IOException {
    this.name = name;
    this.process = builder.redirectErrorStream(true).start();
    var _ = exit.completeAsync(this::collect, Thread.ofPlatform().daemon()::start);
  }

  private int collect() {
    process.inputReader().lines().forEach(output::add);
    return process.onExit().join().exitValue();
  }

  /// Waits until all have succeeded, or throws with what they printed once one has failed.
  static void awaitAll(Child... children) throws InterruptedException {
    BlockingQueue<Boolean> outcomes = new LinkedBlockingQueue<>();
    for (Child child : children) {
      var _ = child.exit.handle((code, error) -> outcomes.add(error == null && code == 0));
    }
    for (int running = children.length - 1; running >= 0; running--) {
      if (!outcomes.take()) {
        // Another may be about to say what went wrong.
        var _ = outcomes.poll(running > 0 ? 2 : 0, TimeUnit.SECONDS);
        throw new IllegalStateException(
            Arrays.stream(children).flatMap(Child::complaints).collect(Collectors.joining("\n")));
      }
    }
  }

  private Stream<String> complaints() {
    return output.isEmpty() && !process.isAlive() && process.exitValue() != 0
        ? Stream.of(name + " exited with code " + process.exitValue())
        : output.stream();
  }

  void passOnOutput() {
    output.forEach(System.err::println);
  }

  /// Passes the output on to standard error, but for the line with this prefix, which it returns.
  String lineAfter(String prefix) {
    String found = null;
    for (String line : output) {
      if (line.startsWith(prefix)) {
        found = line.substring(prefix.length());
      } else {
        System.err.println(line);
      }
    }
    if (found == null) {
      throw new IllegalStateException(name + " printed no result");
    }
    return found;
  }

  @Override
  public void close() {
    process.destroy();
  }
}
