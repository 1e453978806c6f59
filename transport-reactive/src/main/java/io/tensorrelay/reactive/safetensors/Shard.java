package io.tensorrelay.reactive.safetensors;

import java.io.EOFException;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;

/// One open safetensors file, whose header has been checked against its length.
record Shard(Path path, FileChannel channel, Header header, long dataStart) {
  /// A `ByteBuffer` cannot span more than 2 GiB.
  static final int MAX_IO_BYTES = 16 << 20;

  private static final String LFS_POINTER = "version https://git-lfs";

  static Shard open(Path path) {
    String start = start(path);
    try {
      FileChannel channel = FileChannel.open(path);
      try {
        return read(path, channel, start);
      } catch (IOException | RuntimeException e) {
        channel.close();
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

  private static Shard read(Path path, FileChannel channel, String start) throws IOException {
    long size = channel.size();
    if (start.length() < Long.BYTES) {
      throw new SafetensorsException(
          path, "truncated: " + size + " bytes are too few for a safetensors header");
    }
    long length =
        ByteBuffer.wrap(start.getBytes(StandardCharsets.ISO_8859_1))
            .order(ByteOrder.LITTLE_ENDIAN)
            .getLong();
    if (length < 0 || length > Header.MAX_BYTES) {
      throw new SafetensorsException(path, "not a safetensors file: " + guess(start, length));
    }
    long dataStart = Long.BYTES + length;
    if (dataStart > size) {
      throw new SafetensorsException(
          path, "truncated: its header ends at byte " + dataStart + ", but the file has " + size);
    }
    byte[] json = new byte[(int) length];
    readFully(channel, Long.BYTES, MemorySegment.ofArray(json));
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
    return new Shard(path, channel, header, dataStart);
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
      readFully(channel, dataStart + dataOffset, into);
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }

  private static void readFully(FileChannel channel, long position, MemorySegment into)
      throws IOException {
    for (long done = 0; done < into.byteSize(); ) {
      long length = Math.min(MAX_IO_BYTES, into.byteSize() - done);
      int read = channel.read(into.asSlice(done, length).asByteBuffer(), position + done);
      if (read < 0) {
        throw new EOFException("truncated while it was being read");
      }
      done += read;
    }
  }

  void close() {
    try {
      channel.close();
    } catch (IOException e) {
      throw new SafetensorsException(path, e);
    }
  }
}
