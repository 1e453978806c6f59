package io.tensorrelay.reactive.engine.shm;

import java.io.IOException;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;

/// An engine's folder of shared memory, or why it has none.
public record SharedMemory(@Nullable SharedDirectory opened, String problem) {
  public static SharedMemory open(Path parent) {
    try {
      return new SharedMemory(new SharedDirectory(parent), "");
    } catch (IOException e) {
      return new SharedMemory(null, "cannot use " + parent + " for shared memory: " + e);
    }
  }

  public SharedDirectory directory() throws IOException {
    if (opened == null) {
      throw new IOException(problem);
    }
    return opened;
  }

  public void close() {
    if (opened != null) {
      opened.close();
    }
  }
}
