package io.tensorrelay.reactive.ranks.store;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Function;

/// The file of PyTorch's `FileStore`: records that are only appended, of which a key's last counts.
/// Thread-safe. Every method blocks.
final class StoreLog {
  private static final String DELETED = "-";
  private static final String OPEN = "refcount/";
  private static final String CLOSED = "cleanup/";

  private final Path path;
  private final int worldSize;
  private final Duration lockLimit;
  private final Map<String, byte[]> values = new HashMap<>();
  private long position;
  private boolean closed;

  /// The values while the file is locked.
  final class Access {
    private final RandomAccessFile file;

    private Access(RandomAccessFile file) {
      this.file = file;
    }

    Map<String, byte[]> values() {
      return values;
    }

    void set(String key, byte[] value) {
      byte[] name = key.getBytes(UTF_8);
      ByteBuffer record =
          ByteBuffer.allocate(2 * Integer.BYTES + name.length + value.length)
              .order(ByteOrder.LITTLE_ENDIAN);
      record.putInt(name.length).put(name).putInt(value.length).put(value).flip();
      try {
        file.write(record.array());
      } catch (IOException e) {
        throw new UncheckedIOException(e);
      }
      position += record.limit();
      apply(key, value.clone());
    }

    long users() {
      return add(OPEN, 0);
    }

    boolean delete(String key) {
      boolean present = values.containsKey(key);
      set(DELETED + key, new byte[0]);
      return present;
    }

    long add(String key, long delta) {
      byte[] text = values.get(key);
      long total = delta + (text == null ? 0 : Long.parseLong(new String(text, US_ASCII).strip()));
      set(key, Long.toString(total).getBytes(US_ASCII));
      return total;
    }
  }

  private StoreLog(Path path, int worldSize, Duration lockLimit) {
    this.path = path;
    this.worldSize = worldSize;
    this.lockLimit = lockLimit;
  }

  static StoreLog open(Path path, int worldSize, Duration lockLimit) {
    // Before LockedFile is loaded, since that binds functions which other systems lack.
    if (!Files.isDirectory(Path.of("/proc/self/fd"))) {
      throw new RejectedException(
          "a store in a file needs Linux and its /proc: use a tcp:// rendezvous", false);
    }
    StoreLog log = new StoreLog(path, worldSize, lockLimit);
    var _ = log.with(access -> access.add(OPEN, 1));
    return log;
  }

  Path path() {
    return path;
  }

  synchronized <T> T with(Function<Access, T> action) {
    if (closed) {
      throw new RelayClosedException("the store in " + path + " is closed", Arrival.NO);
    }
    try (LockedFile _ = LockedFile.lock(path, lockLimit);
        RandomAccessFile file = new RandomAccessFile(path.toFile(), "rw")) {
      readNew(file);
      return action.apply(new Access(file));
    } catch (IOException | UncheckedIOException e) {
      throw new RejectedException("cannot use " + path + " as a store: " + e.getMessage(), false);
    }
  }

  private void readNew(RandomAccessFile file) throws IOException {
    if (file.length() < position) {
      throw new IOException("it was deleted or cut short");
    }
    for (file.seek(position); position < file.length(); position = file.getFilePointer()) {
      apply(new String(readBlob(file), UTF_8), readBlob(file));
    }
  }

  private static byte[] readBlob(RandomAccessFile file) throws IOException {
    long left = file.length() - file.getFilePointer() - Integer.BYTES;
    int length = left < 0 ? -1 : Integer.reverseBytes(file.readInt());
    if (length < 0 || length > left) {
      throw new IOException("it holds something else");
    }
    byte[] blob = new byte[length];
    file.readFully(blob);
    return blob;
  }

  private void apply(String key, byte[] value) {
    if (key.startsWith(DELETED)) {
      values.remove(key.substring(DELETED.length()));
    } else {
      values.put(key, value);
    }
  }

  /// The last of the world to close deletes the file.
  synchronized void close() {
    if (!closed) {
      var _ =
          with(access -> {
            boolean allHaveBeen = access.add(CLOSED, 1) >= worldSize;
            return access.add(OPEN, -1) == 0 && allHaveBeen && path.toFile().delete();
          });
      closed = true;
    }
  }
}
