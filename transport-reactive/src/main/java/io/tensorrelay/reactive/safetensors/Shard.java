package io.tensorrelay.reactive.safetensors;

import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;

/// One open safetensors file, whose header has been checked against its length.
record Shard(Path path, StableFile file, Header header, long dataStart) {
  private static final String LFS_POINTER = "version https://git-lfs";

  static Shard open(Path path) {
    // First, since opening a pipe would wait for its writer.
    var _ = start(path);
    try {
      StableFile file = new StableFile(path);
      try {
        Shard shard = read(path, file);
        return file.settle() ? read(path, file) : shard;
      } catch (IOException | RuntimeException e) {
        file.close();
        throw e;
      }
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  /// The first bytes of a file, as Latin-1, once it is known to hold data of its own.
  static String start(Path path) {
    try {
      if (!Files.readAttributes(path, BasicFileAttributes.class).isRegularFile()) {
        throw new SafetensorsException(path, "not a regular file");
      }
      try (var in = Files.newInputStream(path)) {
        String start = new String(in.readNBytes(32), StandardCharsets.ISO_8859_1);
        if (start.startsWith(LFS_POINTER)) {
          throw new SafetensorsException(
              path, "a Git LFS pointer, not the data: fetch that with 'git lfs pull'");
        }
        return start;
      }
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  private static Shard read(Path path, StableFile file) throws IOException {
    long size = file.size();
    if (size < Long.BYTES) {
      throw new SafetensorsException(
          path, "truncated: " + size + " bytes are too few for a safetensors header");
    }
    byte[] start = new byte[Long.BYTES];
    file.read(0, MemorySegment.ofArray(start));
    long length = ByteBuffer.wrap(start).order(ByteOrder.LITTLE_ENDIAN).getLong();
    if (length < 0 || length > Header.MAX_BYTES) {
      throw new SafetensorsException(
          path,
          "not a safetensors file: "
              + guess(new String(start, StandardCharsets.ISO_8859_1), length));
    }
    long dataStart = Long.BYTES + length;
    if (dataStart > size) {
      throw new SafetensorsException(
          path, "truncated: its header ends at byte " + dataStart + ", but the file has " + size);
    }
    byte[] json = new byte[(int) length];
    file.read(Long.BYTES, MemorySegment.ofArray(json));
    Header header = HeaderParser.parse(path, json);
    long present = size - dataStart;
    if (present != header.dataBytes()) {
      throw new SafetensorsException(
          path,
          "%s: its header describes %d bytes of data, but the file has %d"
              .formatted(
                  present < header.dataBytes() ? "truncated" : "malformed, with trailing bytes",
                  header.dataBytes(),
                  present));
    }
    return new Shard(path, file, header, dataStart);
  }

  private static String guess(String start, long length) {
    if (start.startsWith("PK\3\4")) {
      return "it is a zip archive, as PyTorch's own checkpoints are";
    }
    if (start.startsWith("GGUF")) {
      return "it is a GGUF file";
    }
    return "its header would be too large, at " + Long.toUnsignedString(length) + " bytes";
  }

  void read(long dataOffset, MemorySegment into) {
    try {
      file.read(dataStart + dataOffset, into);
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  void close() {
    try {
      file.close();
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }
}
