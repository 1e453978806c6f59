package io.tensorrelay.reactive.ranks.store;

import static java.lang.foreign.ValueLayout.JAVA_INT;

import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.locks.LockSupport;

/// A file under `flock(2)`, which is what PyTorch takes. Java's own locks do not exclude that kind.
@SuppressWarnings("restricted")
final class LockedFile implements AutoCloseable {
  private static final int READ_WRITE_CREATE_CLOEXEC = 0x2 | 0x40 | 0x80000;
  private static final int OWNER_ONLY = 0x180;
  private static final int EXCLUSIVE_AT_ONCE = 2 | 4;
  private static final long RETRY_NS = 200_000;
  private static final Linker LINKER = Linker.nativeLinker();
  private static final MethodHandle OPEN =
      bind(
          "open",
          FunctionDescriptor.of(JAVA_INT, ValueLayout.ADDRESS, JAVA_INT, JAVA_INT),
          Linker.Option.firstVariadicArg(2));
  private static final MethodHandle FLOCK =
      bind("flock", FunctionDescriptor.of(JAVA_INT, JAVA_INT, JAVA_INT));
  private static final MethodHandle CLOSE =
      bind("close", FunctionDescriptor.of(JAVA_INT, JAVA_INT));

  private final int descriptor;

  private LockedFile(int descriptor) {
    this.descriptor = descriptor;
  }

  /// Locks the file, which is made if it is absent. Blocks for `limit` at most.
  static LockedFile lock(Path path, Duration limit) throws IOException {
    long startNs = System.nanoTime();
    while (true) {
      LockedFile file = open(path);
      // The last user deletes the file under its lock, and a waiter must not go on with that one.
      if (call(FLOCK, file.descriptor, EXCLUSIVE_AT_ONCE) == 0 && file.isAt(path)) {
        return file;
      }
      file.close();
      if (Duration.ofNanos(System.nanoTime() - startNs).compareTo(limit) > 0) {
        throw new IOException("it stays locked, or its file system has no locks");
      }
      LockSupport.parkNanos(RETRY_NS);
    }
  }

  private static LockedFile open(Path path) throws IOException {
    try (Arena arena = Arena.ofConfined()) {
      int descriptor =
          call(OPEN, arena.allocateFrom(path.toString()), READ_WRITE_CREATE_CLOEXEC, OWNER_ONLY);
      if (descriptor < 0) {
        throw new IOException("it cannot be opened for writing: check its folder and its owner");
      }
      return new LockedFile(descriptor);
    }
  }

  private boolean isAt(Path path) {
    try {
      return Files.isSameFile(path, Path.of("/proc/self/fd/" + descriptor));
    } catch (IOException gone) {
      return false;
    }
  }

  @Override
  public void close() {
    var _ = call(CLOSE, descriptor);
  }

  private static MethodHandle bind(
      String name, FunctionDescriptor signature, Linker.Option... options) {
    return LINKER.downcallHandle(LINKER.defaultLookup().findOrThrow(name), signature, options);
  }

  private static int call(MethodHandle function, Object... arguments) {
    try {
      return (int) function.invokeWithArguments(arguments);
    } catch (Throwable e) {
      throw new IllegalStateException("a call into the C library failed", e);
    }
  }
}
