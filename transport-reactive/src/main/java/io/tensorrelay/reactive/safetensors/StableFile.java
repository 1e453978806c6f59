package io.tensorrelay.reactive.safetensors;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.FileTime;
import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;

/// A file whose every read gives the version that was opened, or fails. Thread-safe.
///
/// An interrupt closes a `FileChannel` for all its readers, so the others open it again.
final class StableFile implements AutoCloseable {
  /// A `ByteBuffer` cannot span more than 2 GiB.
  static final int MAX_IO_BYTES = 16 << 20;

  /// The kernel stamps files by a clock that may tick only every 10 ms.
  private static final Duration TICK = Duration.ofMillis(12);

  /// `changed` is the inode's time where there is one, which `cp -p` cannot set back.
  private record Version(@Nullable Object key, long size, FileTime changed) {
    static Version of(Path path) throws IOException {
      boolean unix = path.getFileSystem().supportedFileAttributeViews().contains("unix");
      String time = unix ? "ctime" : "lastModifiedTime";
      Map<String, Object> found =
          Files.readAttributes(path, (unix ? "unix" : "basic") + ":fileKey,size," + time);
      return new Version(
          found.get("fileKey"),
          (Long) requireNonNull(found.get("size")),
          (FileTime) requireNonNull(found.get(time)));
    }
  }

  private final Path path;
  private final Version version;
  private final long settledNs;
  private final boolean fresh;
  private FileChannel channel;
  private boolean closed;

  StableFile(Path path) throws IOException {
    this.path = path;
    this.version = Version.of(path);
    Duration age = Duration.between(version.changed.toInstant(), Instant.now());
    this.fresh = age.abs().compareTo(TICK) < 0;
    this.settledNs = System.nanoTime() + (fresh ? TICK.toNanos() : 0);
    this.channel = open();
  }

  long size() {
    return version.size;
  }

  /// Waits until a write would show in the file's time. Returns whether one could have gone unseen
  /// since it was opened.
  boolean settle() {
    for (long leftNs; (leftNs = settledNs - System.nanoTime()) > 0; ) {
      LockSupport.parkNanos(leftNs);
    }
    return fresh;
  }

  void read(long position, MemorySegment into) throws IOException {
    for (long done = 0; done < into.byteSize(); ) {
      long length = Math.min(MAX_IO_BYTES, into.byteSize() - done);
      int read = readSome(into.asSlice(done, length), position + done);
      if (read < 0) {
        throw changed();
      }
      done += read;
    }
    // Afterwards, since a writer stamps the file before it changes a byte.
    if (wasOverwritten()) {
      throw changed();
    }
  }

  private int readSome(MemorySegment into, long position) throws IOException {
    while (true) {
      FileChannel current = channel();
      try {
        return current.read(into.asByteBuffer(), position);
      } catch (ClosedByInterruptException own) {
        throw new IOException("the read was interrupted", own);
      } catch (ClosedChannelException byAnother) {
        // The next round opens it again, or finds that it was closed on purpose.
      }
    }
  }

  private synchronized FileChannel channel() throws IOException {
    if (closed) {
      throw new IOException("its reader has been closed");
    }
    if (!channel.isOpen()) {
      channel = open();
    }
    return channel;
  }

  private FileChannel open() throws IOException {
    FileChannel opened = FileChannel.open(path);
    try {
      if (!version.equals(Version.of(path))) {
        throw changed();
      }
      return opened;
    } catch (IOException e) {
      opened.close();
      throw e;
    }
  }

  /// A file that was deleted, or replaced by a rename, stays whole for as long as it is open.
  private boolean wasOverwritten() throws IOException {
    try {
      Version now = Version.of(path);
      return Objects.equals(now.key, version.key) && !now.equals(version);
    } catch (NoSuchFileException deleted) {
      return false;
    }
  }

  private static IOException changed() {
    return new IOException("it changed while it was being read");
  }

  @Override
  public synchronized void close() throws IOException {
    closed = true;
    channel.close();
  }
}
