package io.tensorrelay.reactive.engine.shm;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.channels.FileChannel;
import java.nio.channels.FileLock;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.LinkOption;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/// A lock on a file, by which a peer can tell that its holder has not exited. Both keep the file
/// open, so this still works after it has been removed.
public final class Presence implements AutoCloseable {
  private final FileChannel file;

  Presence(Path path) throws IOException {
    file = FileChannel.open(path, StandardOpenOption.WRITE, LinkOption.NOFOLLOW_LINKS);
  }

  /// Takes the lock, until [#close()].
  public void hold() throws IOException {
    if (file.tryLock() == null) {
      throw new IOException("another process has locked this side's shared memory");
    }
  }

  /// Whether nobody holds the lock. In doubt, somebody does.
  public boolean isGone() {
    try (FileLock lock = file.tryLock()) {
      return lock != null;
    } catch (IOException | OverlappingFileLockException e) {
      return false;
    }
  }

  @Override
  public void close() {
    try {
      file.close();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
