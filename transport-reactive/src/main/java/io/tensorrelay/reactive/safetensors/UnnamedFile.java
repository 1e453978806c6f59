package io.tensorrelay.reactive.safetensors;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_INT;

import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.invoke.MethodHandle;
import java.nio.channels.FileChannel;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// A Linux `O_TMPFILE`, which the kernel drops with the process unless it has been given a name.
final class UnnamedFile implements AutoCloseable {
  private static final Map<String, Integer> O_TMPFILE =
      Map.of("amd64", 0x410000, "aarch64", 0x404000);
  private static final int O_WRONLY = 1;
  private static final int O_CLOEXEC = 0x80000;
  private static final int READ_WRITE_FOR_ALL = 0666;
  private static final int AT_FDCWD = -100;
  private static final int AT_SYMLINK_FOLLOW = 0x400;
  private static final Path DESCRIPTORS = Path.of("/proc/self/fd");

  private final int descriptor;

  private UnnamedFile(int descriptor) {
    this.descriptor = descriptor;
  }

  /// Makes one on the folder's file system, or returns null if that cannot hold and name one.
  static @Nullable UnnamedFile in(Path folder) {
    Integer flag = O_TMPFILE.get(System.getProperty("os.arch"));
    if (flag == null
        || !folder.getFileSystem().equals(FileSystems.getDefault())
        || !Files.isDirectory(DESCRIPTORS)
        || !UnnamedFile.class.getModule().isNativeAccessEnabled()) {
      return null;
    }
    int descriptor = call("open", 2, folder, flag | O_WRONLY | O_CLOEXEC, READ_WRITE_FOR_ALL);
    return descriptor < 0 ? null : new UnnamedFile(descriptor);
  }

  /// A path that opens it.
  Path path() {
    return DESCRIPTORS.resolve(Integer.toString(descriptor));
  }

  void link(Path name) throws IOException {
    if (call("linkat", -1, AT_FDCWD, path(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) != 0) {
      // Some sandboxes refuse the link, and a copy still saves the data.
      Files.copy(path(), name);
      try (FileChannel copy = FileChannel.open(name)) {
        copy.force(true);
      }
    }
  }

  @Override
  public void close() {
    call("close", -1, descriptor);
  }

  /// Calls a function of libc that takes paths and ints, and returns an int.
  @SuppressWarnings("restricted")
  private static int call(String function, int firstVariadic, Object... arguments) {
    Linker linker = Linker.nativeLinker();
    MemoryLayout[] layouts =
        Arrays.stream(arguments)
            .map(argument -> argument instanceof Path ? ADDRESS : JAVA_INT)
            .toArray(MemoryLayout[]::new);
    MethodHandle handle =
        linker.downcallHandle(
            linker.defaultLookup().findOrThrow(function),
            FunctionDescriptor.of(JAVA_INT, layouts),
            firstVariadic < 0
                ? new Linker.Option[0]
                : new Linker.Option[] {Linker.Option.firstVariadicArg(firstVariadic)});
    try (Arena arena = Arena.ofConfined()) {
      return (Integer)
          handle.invokeWithArguments(
              Arrays.stream(arguments)
                  .map(each ->
                      each instanceof Path path ? arena.allocateFrom(path.toString()) : each)
                  .toList());
    } catch (Throwable e) {
      throw new IllegalStateException("cannot call " + function, e);
    }
  }
}
