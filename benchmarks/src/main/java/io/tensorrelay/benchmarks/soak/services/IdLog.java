package io.tensorrelay.benchmarks.soak.services;

import java.io.FileOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.IntStream;

/// A file of the ids of calls. Each is handed to the kernel at once, so it survives SIGKILL.
/// Thread-safe.
final class IdLog {
  private final FileOutputStream file;

  IdLog(Path path) throws IOException {
    // Not a channel, which the interrupt of a cancelled handler would close.
    this.file = new FileOutputStream(path.toFile(), true);
  }

  void add(int id) {
    try {
      file.write(ByteBuffer.allocate(Integer.BYTES).putInt(id).array());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /// The ids of a log, which has none if its process never made it.
  static IntStream read(Path path) throws IOException {
    ByteBuffer ids = ByteBuffer.wrap(Files.exists(path) ? Files.readAllBytes(path) : new byte[0]);
    return IntStream.range(0, ids.capacity() / Integer.BYTES)
        .map(i -> ids.getInt(i * Integer.BYTES));
  }
}
