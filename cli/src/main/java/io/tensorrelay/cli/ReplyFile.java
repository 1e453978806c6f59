package io.tensorrelay.cli;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.io.UncheckedIOException;
import java.lang.foreign.MemorySegment;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// Writes the tensors of a call's replies as a safetensors file. Thread-safe.
///
/// The file starts with a header that lists them all, so their bytes wait in a nameless file beside
/// it until the call has ended.
final class ReplyFile implements AutoCloseable {
  private static final int BUFFER_BYTES = 1 << 20;

  private final Path out;
  private final @Nullable ModelRequests sent;
  private final RandomAccessFile spool;
  private final byte[] buffer = new byte[BUFFER_BYTES];
  private final List<TensorSpec> specs = new ArrayList<>();

  /// For each name that is taken, the last suffix that was tried for it.
  private final Map<String, Integer> suffixes = new HashMap<>(Map.of("__metadata__", 0));

  /// The last piece, while the rest of its tensor has not come.
  private @Nullable Piece unfinished;

  ReplyFile(Path out, @Nullable ModelRequests sent) {
    SafetensorsWriter.checkWritable(out);
    this.out = out;
    this.sent = sent;
    try {
      Path file = Files.createTempFile(out.toAbsolutePath().getParent(), ".tensor-relay-", ".part");
      this.spool = new RandomAccessFile(file.toFile(), "rw");
      Files.deleteIfExists(file);
    } catch (IOException e) {
      throw cannotWrite(e);
    }
  }

  synchronized void add(Message reply) {
    for (Tensor tensor : reply.tensors()) {
      enter(tensor.spec());
      try {
        spool(tensor);
      } catch (IOException e) {
        throw cannotWrite(e);
      }
    }
  }

  private void enter(TensorSpec spec) {
    Piece piece = sent == null ? null : sent.standsFor(spec.name());
    if (unfinished != null && (piece == null || !piece.follows(unfinished))) {
      throw piecesDiffer(unfinished);
    }
    if (piece == null || piece.isWhole()) {
      String name =
          piece != null ? piece.whole().name() : spec.name().isEmpty() ? "tensor" : spec.name();
      specs.add(new TensorSpec(freeName(name), spec.dtype(), spec.shape()));
      return;
    }
    if (spec.byteSize() != piece.bytes() || (unfinished == null && piece.offset() > 0)) {
      throw piecesDiffer(piece);
    }
    if (unfinished == null) {
      specs.add(
          new TensorSpec(
              freeName(piece.whole().name()), piece.whole().dtype(), piece.whole().shape()));
    }
    unfinished = piece.isLast() ? null : piece;
  }

  /// A stream may repeat a name, which a file cannot: `x` is followed by `x.1` and `x.2`.
  private String freeName(String wanted) {
    String name = wanted;
    while (suffixes.putIfAbsent(name, 0) != null) {
      name = wanted + "." + suffixes.merge(wanted, 1, Integer::sum);
    }
    return name;
  }

  private void spool(Tensor tensor) throws IOException {
    for (long at = 0; at < tensor.byteSize(); at += BUFFER_BYTES) {
      int bytes = (int) Math.min(BUFFER_BYTES, tensor.byteSize() - at);
      try (Tensor part = tensor.view(DType.UINT8, Shape.of(bytes), at)) {
        part.copyTo(MemorySegment.ofArray(buffer).asSlice(0, bytes));
      }
      spool.write(buffer, 0, bytes);
    }
  }

  /// Puts the file in place, with the metadata of the model that was sent.
  synchronized void commit() {
    if (unfinished != null) {
      throw piecesDiffer(unfinished);
    }
    Manifest manifest = new Manifest(specs, sent == null ? null : sent.metadata());
    try (SafetensorsWriter writer = SafetensorsWriter.create(out, manifest)) {
      spool.seek(0);
      for (TensorSpec spec : specs) {
        for (long left = spec.byteSize(); left > 0; left -= BUFFER_BYTES) {
          int bytes = (int) Math.min(BUFFER_BYTES, left);
          spool.readFully(buffer, 0, bytes);
          writer.write(spec.name(), MemorySegment.ofArray(buffer).asSlice(0, bytes));
        }
      }
      writer.commit();
    } catch (IOException e) {
      throw cannotWrite(e);
    }
  }

  private static IllegalStateException piecesDiffer(Piece piece) {
    return new IllegalStateException(
        "the pieces of " + piece.whole() + " have not come back as they were sent");
  }

  private UncheckedIOException cannotWrite(IOException cause) {
    return new UncheckedIOException(out + ": " + cause.getMessage(), cause);
  }

  @Override
  public synchronized void close() {
    try {
      spool.close();
    } catch (IOException e) {
      throw cannotWrite(e);
    }
  }
}
