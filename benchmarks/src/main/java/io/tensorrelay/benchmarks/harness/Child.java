package io.tensorrelay.benchmarks.harness;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/// A process that is told what to do in lines, and whose output is collected.
public final class Child implements AutoCloseable {
  /// Marks an answer among whatever a library prints.
  static final String RESULT = "result";

  private final String name;
  private final Process process;
  private final Queue<String> output = new ConcurrentLinkedQueue<>();
  private final Thread reader;

  /// Passes each answer to `answers`, and an empty one when the output ends.
  Child(String name, ProcessBuilder builder, Consumer<Optional<String>> answers)
      throws IOException {
    this.name = name;
    this.process = builder.redirectErrorStream(true).start();
    this.reader = Thread.ofPlatform().daemon().start(() -> collect(answers));
  }

  /// Runs a command to its end, and throws with what it printed if it fails.
  public static void run(String name, ProcessBuilder builder)
      throws IOException, InterruptedException {
    try (Child child = new Child(name, builder, _ -> {})) {
      child.reader.join();
      if (child.process.waitFor() != 0) {
        throw new IllegalStateException(String.join("\n", child.takeOutput()));
      }
    }
  }

  private void collect(Consumer<Optional<String>> answers) {
    try {
      process
          .inputReader()
          .lines()
          .forEach(line -> {
            if (line.equals(RESULT) || line.startsWith(RESULT + " ")) {
              answers.accept(Optional.of(line.substring(RESULT.length())));
            } else {
              output.add(line);
            }
          });
    } catch (UncheckedIOException e) {
      output.add(name + ": " + e.getMessage());
    } finally {
      answers.accept(Optional.empty());
    }
  }

  void tell(String line) {
    try {
      Writer input = process.outputWriter();
      input.write(line + "\n");
      input.flush();
    } catch (IOException e) {
      output.add(name + " no longer listens");
    }
  }

  /// What it has printed since the last call, other than answers.
  List<String> takeOutput() {
    List<String> lines = new ArrayList<>();
    for (String line; (line = output.poll()) != null; ) {
      lines.add(line);
    }
    if (lines.isEmpty() && !process.isAlive()) {
      lines.add(name + " exited with code " + process.exitValue());
    }
    return lines;
  }

  /// Ends its input, which asks it to leave.
  void dismiss() {
    try {
      process.getOutputStream().close();
    } catch (IOException e) {
      process.destroy();
    }
  }

  @Override
  public void close() {
    dismiss();
    var _ = process.onExit().completeOnTimeout(process, 5, TimeUnit.SECONDS).join();
    process.descendants().forEach(ProcessHandle::destroyForcibly);
    process.destroyForcibly();
  }
}
