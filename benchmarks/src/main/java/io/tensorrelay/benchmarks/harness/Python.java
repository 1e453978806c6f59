package io.tensorrelay.benchmarks.harness;

import static java.util.Objects.requireNonNull;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A Python interpreter that can import `tensor_relay`.
///
/// @param peer the folder that holds that package, or null if it is installed
public record Python(String executable, @Nullable Path peer) {
  /// Copies scripts from beside a class into a folder.
  public static void unpack(Class<?> owner, List<String> scripts, Path folder) throws IOException {
    for (String script : scripts) {
      try (InputStream in = requireNonNull(owner.getResourceAsStream(script))) {
        Files.copy(in, folder.resolve(script));
      }
    }
  }

  /// Runs a line of code, and returns the last line of its error if it fails.
  public Optional<String> problemWith(String code) throws InterruptedException {
    try {
      Child.run(executable, command(List.of("-c", code)));
      return Optional.empty();
    } catch (IOException | IllegalStateException e) {
      return Optional.of(String.valueOf(e.getMessage()).lines().reduce("", (_, last) -> last));
    }
  }

  public ProcessBuilder command(List<String> arguments) {
    ProcessBuilder builder =
        new ProcessBuilder(Stream.concat(Stream.of(executable, "-B"), arguments.stream()).toList());
    if (peer != null) {
      builder
          .environment()
          .merge(
              "PYTHONPATH",
              peer.toAbsolutePath().toString(),
              (old, first) -> first + File.pathSeparator + old);
    }
    return builder;
  }
}
