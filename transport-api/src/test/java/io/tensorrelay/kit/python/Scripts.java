package io.tensorrelay.kit.python;

import io.tensorrelay.kit.process.Spawned;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/// The kit's Python scripts, which may lie in a jar.
public final class Scripts {
  private Scripts() {}

  /// Unpacks a script into `folder`, with the module that it may import, and returns its command.
  public static synchronized List<String> command(Path folder, String name, Object... arguments) {
    Stream.of("stateless.py", name).forEach(file -> unpack(folder, file));
    return Stream.concat(
            Stream.of(Python.executable(), "-u", folder.resolve(name)), Stream.of(arguments))
        .map(String::valueOf)
        .toList();
  }

  /// The path of the NCCL that PyTorch loads.
  public static String ncclOfTorch(Path folder) {
    try (Spawned python = new Spawned(folder, Map.of(), command(folder, "stateless.py"))) {
      python.assertSucceeds(Duration.ofMinutes(1));
      return python.lines("").getLast();
    }
  }

  private static void unpack(Path folder, String name) {
    try (InputStream script = Scripts.class.getResourceAsStream(name)) {
      if (Files.notExists(folder.resolve(name))) {
        Files.copy(script, folder.resolve(name));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
