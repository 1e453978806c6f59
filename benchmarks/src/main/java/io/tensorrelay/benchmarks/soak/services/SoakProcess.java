package io.tensorrelay.benchmarks.soak.services;

import java.io.IOException;
import java.time.Duration;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.jspecify.annotations.Nullable;

/// The clients or a server, as the soak sees them.
final class SoakProcess {
  private static final Duration START_LIMIT = Duration.ofMinutes(2);

  private final String name;
  private final Process process;
  private final Thread reader;

  /// An empty one stands for the end of its output.
  private final BlockingQueue<Optional<String>> answers = new LinkedBlockingQueue<>();

  private @Nullable String greeting;

  SoakProcess(String name, ProcessBuilder builder, Findings findings) throws IOException {
    this.name = name;
    this.process = builder.redirectErrorStream(true).start();
    this.reader = Thread.ofPlatform().daemon().start(() -> read(findings));
  }

  private void read(Findings findings) {
    try {
      process
          .inputReader()
          .lines()
          .forEach(line -> {
            if (line.startsWith(Orders.ANSWER)) {
              answers.add(Optional.of(line.substring(Orders.ANSWER.length())));
            } else {
              findings.onLine(name, line);
            }
          });
    } finally {
      answers.add(Optional.empty());
    }
  }

  String name() {
    return name;
  }

  /// Waits until it is ready, and returns what it said then.
  String ready() throws InterruptedException, TimeoutException {
    if (greeting == null) {
      greeting = answer("its start", START_LIMIT);
    }
    return greeting;
  }

  String ask(String order, Duration limit) throws InterruptedException, TimeoutException {
    var _ = ready();
    try {
      process.outputWriter().append(order).append('\n').flush();
    } catch (IOException e) {
      throw exited(order);
    }
    return answer(order, limit);
  }

  private String answer(String to, Duration limit) throws InterruptedException, TimeoutException {
    Optional<String> answer = answers.poll(limit.toNanos(), TimeUnit.NANOSECONDS);
    if (answer == null) {
      throw new TimeoutException(
          name + " has not answered '" + to + "' in " + limit.toSeconds() + " s");
    }
    if (answer.isEmpty()) {
      throw exited(to);
    }
    return answer.get();
  }

  private IllegalStateException exited(String order) throws InterruptedException {
    return new IllegalStateException(
        name + " exited with code " + process.waitFor() + " before it answered '" + order + "'");
  }

  /// Sends SIGTERM, and returns its exit code.
  int terminate(Duration limit) throws InterruptedException, TimeoutException {
    // Through the handle, which leaves its input open and its output readable.
    process.toHandle().destroy();
    if (!process.waitFor(limit)) {
      throw new TimeoutException(name + " has not drained in " + limit.toSeconds() + " s");
    }
    reader.join();
    return process.exitValue();
  }

  /// Sends SIGKILL, and waits until all that it has said is read.
  void kill() {
    process.toHandle().destroyForcibly();
    var _ = process.onExit().join();
    try {
      reader.join();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
