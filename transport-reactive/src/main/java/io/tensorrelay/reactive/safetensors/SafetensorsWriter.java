package io.tensorrelay.reactive.safetensors;

import static io.tensorrelay.reactive.safetensors.SafetensorsException.quote;

import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/// Writes a safetensors file that appears only when it is whole. Until [#commit()], a file that is
/// already there is untouched, and closing, failing or exiting leaves nothing behind.
///
/// Tensors may come in any order, and each in several parts. It is for one thread at a time, but
/// any thread may close it. A problem with the file is a [SafetensorsException].
///
/// Wide dtypes come first, so that every tensor is aligned.
///
/// On a file system without `O_TMPFILE`, such as NFS, the unfinished file is a hidden
/// `.tensor-relay-*.part`, which only SIGKILL or a crash leaves. A folder that cannot rename files,
/// such as some mounts of S3, is refused at the start. If the last rename fails all the same, the
/// error says where the whole file is.
public final class SafetensorsWriter implements AutoCloseable {
  private final Path path;
  private final PendingFile file;
  private final long dataStart;
  private final Map<String, Slot> slots = new LinkedHashMap<>();

  private static final class Slot {
    private final Header.Entry entry;
    private long written;

    Slot(Header.Entry entry) {
      this.entry = entry;
    }

    long missing() {
      return entry.spec().byteSize() - written;
    }
  }

  private SafetensorsWriter(Path path, PendingFile file, Header header, long dataStart) {
    this.path = path;
    this.file = file;
    this.dataStart = dataStart;
    header.entries().forEach(entry -> slots.put(entry.spec().name(), new Slot(entry)));
  }

  /// Starts a file for these tensors.
  public static SafetensorsWriter create(Path path, Manifest manifest) {
    // Wide types go first, so that every tensor is aligned when the file is mapped.
    List<TensorSpec> aligned = new ArrayList<>(manifest.tensors());
    aligned.sort(Comparator.comparingInt(spec -> -Math.max(Byte.SIZE, spec.dtype().bits())));
    Header header = Header.of(new Manifest(aligned, manifest.metadata()));
    byte[] prefix = prefix(path, header.toJson());
    SafetensorsWriter writer = new SafetensorsWriter(path, open(path), header, prefix.length);
    try {
      writer.writeFully(0, MemorySegment.ofArray(prefix));
      return writer;
    } catch (RuntimeException e) {
      writer.close();
      throw e;
    }
  }

  /// Fails now if a file cannot be made at `path`, and changes nothing.
  public static void checkWritable(Path path) {
    open(path).close();
  }

  private static PendingFile open(Path path) {
    try {
      return PendingFile.create(path);
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  private static byte[] prefix(Path path, byte[] json) {
    if (json.length > Header.MAX_BYTES) {
      throw new SafetensorsException(
          path, "a header of " + json.length + " bytes is over the format's limit");
    }
    int padded = Math.ceilDiv(json.length, Long.BYTES) * Long.BYTES;
    byte[] prefix = new byte[Long.BYTES + padded];
    Arrays.fill(prefix, (byte) ' ');
    ByteBuffer.wrap(prefix).order(ByteOrder.LITTLE_ENDIAN).putLong(padded).put(json);
    return prefix;
  }

  /// Writes the next bytes of a tensor, from native memory or a byte array.
  public void write(String name, MemorySegment bytes) {
    Slot slot = slot(name, bytes.byteSize());
    writeFully(dataStart + slot.entry.begin() + slot.written, bytes);
    slot.written += bytes.byteSize();
  }

  /// Writes the next bytes of a tensor, from the host or a GPU. It does not close `source`.
  public void write(String name, Tensor source) {
    slot(name, source.byteSize());
    Staging.drain(source, (_, bytes) -> write(name, bytes));
  }

  private Slot slot(String name, long bytes) {
    Slot slot = slots.get(name);
    if (slot == null) {
      throw new IllegalArgumentException("the manifest has no tensor " + quote(name));
    }
    if (bytes > slot.missing()) {
      throw new IllegalArgumentException(
          "tensor " + quote(name) + " has room for " + slot.missing() + " bytes, not " + bytes);
    }
    return slot;
  }

  private void writeFully(long position, MemorySegment bytes) {
    try {
      for (long done = 0; done < bytes.byteSize(); ) {
        long length = Math.min(StableFile.MAX_IO_BYTES, bytes.byteSize() - done);
        done += file.channel().write(bytes.asSlice(done, length).asByteBuffer(), position + done);
      }
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  /// Forces the file to disk, and gives it its name in one step. If only that step fails, the error
  /// says under which name the file was kept.
  ///
  /// @throws IllegalStateException if a tensor has not been written to its end
  public void commit() {
    slots.forEach((name, slot) -> {
      if (slot.missing() > 0) {
        throw new IllegalStateException(
            "tensor " + quote(name) + " still lacks " + slot.missing() + " bytes");
      }
    });
    try {
      file.publish();
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  /// Drops the file unless it was committed. Safe to repeat.
  @Override
  public void close() {
    file.close();
  }
}
