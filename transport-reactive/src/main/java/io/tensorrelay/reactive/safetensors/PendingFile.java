package io.tensorrelay.reactive.safetensors;

import static java.util.Objects.requireNonNull;

import java.io.IOException;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.util.UUID;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// A file that takes the place of its target only when it is published.
///
/// Where it can, it has no name until then, so that not even SIGKILL leaves it behind. Elsewhere it
/// is a hidden file, which a shutdown hook removes.
final class PendingFile implements AutoCloseable {
  private static final Logger LOG = Loggers.getLogger(PendingFile.class);

  private final Path target;
  private final Path temporary;
  private final Renamer renamer;
  private final Thread hook = new Thread(this::close, "tensor-relay-cleanup");
  private @Nullable UnnamedFile unnamed;
  private @Nullable FileChannel channel;

  interface Renamer {
    Renamer ATOMIC = (from, to) -> Files.move(from, to, StandardCopyOption.ATOMIC_MOVE);

    void rename(Path from, Path to) throws IOException;
  }

  private PendingFile(Path target, Renamer renamer) {
    this.renamer = renamer;
    this.target = target;
    this.temporary = target.resolveSibling(".tensor-relay-" + UUID.randomUUID() + ".part");
  }

  static PendingFile create(Path path) throws IOException {
    return create(path, true, Renamer.ATOMIC);
  }

  static PendingFile create(Path path, boolean tryUnnamed, Renamer renamer) throws IOException {
    PendingFile file = new PendingFile(target(path), renamer);
    try {
      file.tryRenaming();
      file.open(tryUnnamed);
      return file;
    } catch (IOException | RuntimeException e) {
      file.close();
      throw e;
    }
  }

  private static Path target(Path path) throws IOException {
    try {
      // A rename would replace a device or a link, not write to it.
      Path real = path.toRealPath();
      if (!Files.isRegularFile(real)) {
        throw new IOException(Files.isDirectory(real) ? "it is a folder" : "not a regular file");
      }
      return real;
    } catch (NoSuchFileException e) {
      if (Files.isSymbolicLink(path)) {
        throw new IOException("a link that leads to no file", e);
      }
      return path.toAbsolutePath();
    }
  }

  /// Some mounts of object stores cannot rename, which must not show only after the transfer.
  private void tryRenaming() throws IOException {
    Path renamed = temporary.resolveSibling(temporary.getFileName() + "2");
    Files.createFile(temporary);
    try {
      renamer.rename(temporary, renamed);
    } catch (IOException e) {
      throw new IOException(
          "its folder cannot rename files: write to a local disk, and copy from there", e);
    } finally {
      Files.deleteIfExists(temporary);
      Files.deleteIfExists(renamed);
    }
  }

  private synchronized void open(boolean tryUnnamed) throws IOException {
    Runtime.getRuntime().addShutdownHook(hook);
    unnamed = tryUnnamed ? UnnamedFile.in(folder()) : null;
    channel =
        unnamed != null
            ? FileChannel.open(unnamed.path(), StandardOpenOption.WRITE)
            : FileChannel.open(temporary, StandardOpenOption.WRITE, StandardOpenOption.CREATE_NEW);
    if (Files.exists(target)
        && target.getFileSystem().supportedFileAttributeViews().contains("posix")) {
      Files.setPosixFilePermissions(
          unnamed != null ? unnamed.path() : temporary, Files.getPosixFilePermissions(target));
    }
  }

  private Path folder() {
    return requireNonNull(target.getParent());
  }

  synchronized FileChannel channel() throws ClosedChannelException {
    if (channel == null) {
      throw new ClosedChannelException();
    }
    return channel;
  }

  void publish() throws IOException {
    channel().force(true);
    synchronized (this) {
      channel().close();
      if (unnamed != null) {
        unnamed.link(temporary);
      }
      // The data is whole, so closing no longer removes it.
      channel = null;
      try {
        renamer.rename(temporary, target);
      } catch (IOException e) {
        throw new IOException(
            "it cannot be replaced ("
                + SafetensorsException.describe(e)
                + "), so the whole model is in "
                + temporary,
            e);
      } finally {
        close();
      }
    }
    try (FileChannel folder = FileChannel.open(folder())) {
      folder.force(true);
    } catch (IOException e) {
      LOG.debug("{} is in place, but its folder cannot be forced to disk", target, e);
    }
  }

  @Override
  public synchronized void close() {
    try (FileChannel _ = channel;
        UnnamedFile _ = unnamed) {
      if (channel != null) {
        Files.deleteIfExists(temporary);
      }
    } catch (IOException e) {
      LOG.warn("Could not remove {}: {}", temporary, e.toString());
    }
    channel = null;
    unnamed = null;
    try {
      Runtime.getRuntime().removeShutdownHook(hook);
    } catch (IllegalStateException _) {
      // The hooks are running, and this may be one.
    }
  }
}
