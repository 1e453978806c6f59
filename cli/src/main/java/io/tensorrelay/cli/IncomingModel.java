package io.tensorrelay.cli;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.tensor.Tensor;
import java.nio.file.Path;
import java.util.Iterator;
import org.jspecify.annotations.Nullable;

/// Writes the tensors of a [ModelStream] to a file as they arrive.
final class IncomingModel implements AutoCloseable {
  private final Path out;
  private @Nullable Started started;

  private record Started(SafetensorsWriter writer, Iterator<Piece> pieces, Progress progress) {}

  IncomingModel(Path out) {
    this.out = out;
  }

  /// Takes the next tensor, and closes it.
  synchronized void accept(Tensor tensor) {
    try (tensor) {
      if (started == null) {
        Manifest manifest = Manifest.fromJson(tensor.toByteArray());
        started =
            new Started(
                SafetensorsWriter.create(out, manifest),
                Piece.all(manifest).iterator(),
                new Progress(manifest));
        return;
      }
      Piece piece = started.pieces.hasNext() ? started.pieces.next() : null;
      if (piece == null || !piece.spec().equals(tensor.spec())) {
        throw new MismatchException(
            "the sender sent %s where its manifest has %s"
                .formatted(tensor.spec(), piece == null ? "no more" : piece.whole()));
      }
      started.writer.write(piece.whole().name(), tensor);
      started.progress.advance(piece.bytes());
    }
  }

  synchronized void commit(String transport) {
    if (started == null || started.pieces.hasNext()) {
      throw new MismatchException("the sender stopped before the end of the model");
    }
    started.writer.commit();
    started.progress.finish("Received", transport);
  }

  @Override
  public synchronized void close() {
    if (started != null) {
      started.progress.close();
      started.writer.close();
    }
  }
}
