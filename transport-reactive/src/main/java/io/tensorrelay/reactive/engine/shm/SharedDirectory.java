package io.tensorrelay.reactive.engine.shm;

import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Region;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedByInterruptException;
import java.nio.channels.FileChannel;
import java.nio.channels.FileLockInterruptionException;
import java.nio.channels.OverlappingFileLockException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.LinkOption;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.PosixFilePermissions;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.HexFormat;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// One relay's files of shared memory, in a folder that only its owner can enter. Thread-safe.
///
/// The relay holds a lock on a file in the folder. The kernel drops that lock however the process
/// ends, which is how the next relay to start knows that it may remove the folder.
///
/// A handle is `tensorrelay-PROCESS-RELAY/N` in ASCII, a file under the shared-memory folder.
/// PROCESS and RELAY are 16 random lower-case hexadecimal digits each, and N is decimal. Its owner
/// holds a POSIX lock on the file `lock` beside it, and a folder whose lock is free may be removed
/// by anyone.
///
/// Its files are fully written when they are made, because touching a hole in a full file system is
/// SIGBUS. Slabs are pinned in the background when a GPU first copies them.
public final class SharedDirectory implements AutoCloseable {
  private static final Logger LOG = Loggers.getLogger(SharedDirectory.class);
  private static final String PREFIX = "tensorrelay-";
  private static final String LOCK = "lock";
  private static final String FOLDER = PREFIX + "[0-9a-f]{16}-[0-9a-f]{16}";
  private static final Pattern HANDLE = Pattern.compile(FOLDER + "/[0-9]{1,18}");
  private static final Duration UNLOCKED_GRACE = Duration.ofMinutes(1);

  /// Less room than this may not be enough for a peer that comes late.
  private static final long SCARCE_BYTES = 32 << 20;

  private static final long YIELD_NS = 2_500_000_000L;

  private static final SecureRandom RANDOM = new SecureRandom();

  // Closing any descriptor of a file drops the process's lock, so it never opens its own.
  private static final String OWN_PREFIX =
      PREFIX + HexFormat.of().toHexDigits(RANDOM.nextLong()) + "-";

  private final Path root;
  private final Path folder;
  private final AtomicLong names = new AtomicLong();
  private final AtomicBoolean warned = new AtomicBoolean();
  private @Nullable FileChannel lock;
  private volatile boolean closed;

  /// Makes a folder under `root`, after removing those of processes that have ended.
  public SharedDirectory(Path root) throws IOException {
    if (!root.getFileSystem().supportedFileAttributeViews().contains("posix")) {
      throw new IOException("its file system has no POSIX permissions to keep other users out");
    }
    sweep(root);
    this.root = root;
    this.folder = root.resolve(OWN_PREFIX + HexFormat.of().toHexDigits(RANDOM.nextLong()));
    ensureFolder();
  }

  /// Makes the folder, also after someone has removed it, as systemd does at a user's logout.
  private synchronized void ensureFolder() throws IOException {
    if (closed || Files.exists(folder.resolve(LOCK))) {
      return;
    }
    unlock();
    remove(folder);
    Files.createDirectory(
        folder, PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rwx------")));
    // Locked under another name first, so that no sweep finds it free.
    Path unnamed = folder.resolve("locking");
    try {
      lock = create(unnamed);
      var _ = lock.lock();
      Files.move(unnamed, folder.resolve(LOCK));
    } catch (IOException e) {
      remove(folder);
      unlock();
      throw e;
    }
  }

  /// Slabs that peers can map. When the folder is full they are private, and so are staged.
  public Allocator allocator(@Nullable Accelerator gpu) {
    Allocator fallback = Allocator.privateHost(gpu);
    return new Allocator() {
      @Override
      public @Nullable Allocation allocate(long bytes) {
        try {
          return SharedDirectory.this.allocate(bytes, gpu);
        } catch (IOException e) {
          if (!closed && warned.compareAndSet(false, true)) {
            LOG.warn("Using private memory, which takes one more copy to send: {}", e.getMessage());
          }
          return fallback.allocate(bytes);
        }
      }

      @Override
      public boolean isScarce() {
        return !hasRoom(SCARCE_BYTES);
      }
    };
  }

  public boolean hasRoom(long bytes) {
    return root.toFile().getUsableSpace() >= bytes;
  }

  /// Blocks until this much is free, or for as long as other relays take to empty their caches.
  public void awaitRoom(long bytes) {
    long startNs = System.nanoTime();
    while (!hasRoom(bytes)
        && root.toFile().getTotalSpace() >= bytes
        && System.nanoTime() - startNs < YIELD_NS) {
      LockSupport.parkNanos(YIELD_NS / 100);
    }
  }

  /// Whether the file of one of this relay's own handles is still there.
  public boolean holds(String handle) {
    return root.resolve(handle).toFile().exists();
  }

  /// Makes an empty file for a peer to find, and returns the name of the folder.
  public String mark(String name) throws IOException {
    ensureFolder();
    create(folder.resolve(name)).close();
    return folder.getFileName().toString();
  }

  public void unmark(String name) {
    delete(folder.resolve(name));
  }

  /// Whether another relay's folder has this mark. The folder's name is untrusted.
  public boolean finds(String otherFolder, String name) {
    return otherFolder.matches(FOLDER)
        && !root.resolve(otherFolder).equals(folder)
        && Files.exists(root.resolve(otherFolder).resolve(name));
  }

  /// Creates and maps a zeroed file. An interrupt, as a cancelled handler gets, is kept for later.
  public Allocation allocate(long bytes, @Nullable Accelerator gpu) throws IOException {
    boolean interrupted = false;
    try {
      while (true) {
        try {
          return allocateInterruptibly(bytes, gpu);
        } catch (ClosedByInterruptException | FileLockInterruptionException e) {
          interrupted |= Thread.interrupted();
        }
      }
    } finally {
      if (interrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  private Allocation allocateInterruptibly(long bytes, @Nullable Accelerator gpu)
      throws IOException {
    ensureFolder();
    if (!hasRoom(bytes)) {
      throw new IOException(describeShortage(bytes));
    }
    Path file = folder.resolve(Long.toString(names.incrementAndGet()));
    try (FileChannel channel = create(file)) {
      reserve(channel, bytes);
      Allocation mapped = map(channel, bytes, gpu);
      return new Allocation(
          mapped.region(),
          root.relativize(file).toString(),
          () -> {
            delete(file);
            mapped.free().run();
          });
    } catch (IOException e) {
      delete(file);
      throw e;
    }
  }

  public String describeShortage(long bytes) {
    return root
        + " has "
        + root.toFile().getUsableSpace()
        + " bytes free, and "
        + bytes
        + " are needed";
  }

  /// Maps the first `bytes` of a peer's file. The handle is untrusted.
  public Allocation open(String handle, long bytes, @Nullable Accelerator gpu) throws IOException {
    if (!HANDLE.matcher(handle).matches()) {
      throw new IOException("the peer named a file that is not a relay's");
    }
    Path file = root.resolve(handle);
    try (FileChannel channel =
        FileChannel.open(
            file, StandardOpenOption.READ, StandardOpenOption.WRITE, LinkOption.NOFOLLOW_LINKS)) {
      if (bytes <= 0 || channel.size() < bytes) {
        throw new IOException(file + " does not hold " + bytes + " bytes");
      }
      return map(channel, bytes, gpu);
    } catch (NoSuchFileException e) {
      throw new IOException("the peer's shared memory is not in " + root, e);
    }
  }

  /// Opens the lock on a file that [#allocate] has made or [#open] has taken.
  public Presence presenceAt(String handle) throws IOException {
    return new Presence(root.resolve(handle));
  }

  /// Removes the files. Mappings stay valid.
  @Override
  public synchronized void close() {
    closed = true;
    remove(folder);
    unlock();
  }

  private void unlock() {
    try {
      if (lock != null) {
        lock.close();
      }
    } catch (IOException e) {
      LOG.debug("Could not close the lock of {}", folder, e);
    }
  }

  @SuppressWarnings("MustBeClosedChecker") // The allocation closes the arena.
  private static Allocation map(FileChannel channel, long bytes, @Nullable Accelerator gpu)
      throws IOException {
    Arena arena = Arena.ofShared();
    try {
      MemorySegment segment = channel.map(FileChannel.MapMode.READ_WRITE, 0, bytes, arena);
      // Takes the page faults here, not in the middle of a transfer.
      segment.load();
      return new Allocation(new Region(segment, gpu), "", arena::close);
    } catch (IOException e) {
      arena.close();
      throw e;
    }
  }

  /// Writes every page, because touching a hole in a full file system is SIGBUS, not an error.
  private static void reserve(FileChannel channel, long bytes) throws IOException {
    try (Arena arena = Arena.ofConfined()) {
      ByteBuffer zeros = arena.allocate(Math.min(bytes, 1 << 20)).asByteBuffer();
      for (long at = 0; at < bytes; ) {
        at += channel.write(zeros.clear().limit((int) Math.min(zeros.capacity(), bytes - at)), at);
      }
    }
  }

  private static FileChannel create(Path file) throws IOException {
    return FileChannel.open(
        file,
        Set.of(StandardOpenOption.CREATE_NEW, StandardOpenOption.READ, StandardOpenOption.WRITE),
        PosixFilePermissions.asFileAttribute(PosixFilePermissions.fromString("rw-------")));
  }

  private static synchronized void sweep(Path root) throws IOException {
    try (DirectoryStream<Path> folders =
        Files.newDirectoryStream(root, PREFIX + "????????????????-????????????????")) {
      for (Path other : folders) {
        if (!other.getFileName().toString().startsWith(OWN_PREFIX) && isAbandoned(other)) {
          remove(other);
        }
      }
    }
  }

  private static boolean isAbandoned(Path other) {
    try {
      if (!Files.isDirectory(other, LinkOption.NOFOLLOW_LINKS)) {
        return false;
      }
      if (Files.notExists(other.resolve(LOCK))) {
        return System.currentTimeMillis() - Files.getLastModifiedTime(other).toMillis()
            > UNLOCKED_GRACE.toMillis();
      }
      try (FileChannel channel = FileChannel.open(other.resolve(LOCK), StandardOpenOption.WRITE)) {
        return channel.tryLock() != null;
      }
    } catch (IOException | OverlappingFileLockException e) {
      // Another user's, or someone else is removing it.
      return false;
    }
  }

  private static void remove(Path folder) {
    try (Stream<Path> files = Files.list(folder)) {
      files.filter(file -> !file.endsWith(LOCK)).forEach(SharedDirectory::delete);
    } catch (IOException | UncheckedIOException e) {
      LOG.debug("Could not list {}", folder, e);
    }
    delete(folder.resolve(LOCK));
    delete(folder);
  }

  private static void delete(Path file) {
    try {
      Files.deleteIfExists(file);
    } catch (IOException e) {
      LOG.debug("Could not remove {}", file, e);
    }
  }
}
