package io.tensorrelay.reactive.engine.shm;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SharedDirectoryTest {
  @Test
  void anInterruptedThreadGetsSharedMemoryAndKeepsItsInterrupt(@TempDir Path root)
      throws IOException {
    try (SharedDirectory directory = new SharedDirectory(root)) {
      Thread.currentThread().interrupt();
      try {
        directory.allocate(4096, null).free().run();
      } finally {
        assertThat(Thread.interrupted()).isTrue();
      }
    }
  }
}
