package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// Checks and closes the tensors of one timed stream.
final class Checker implements Consumer<Tensor> {
  private final Trial trial;
  private final int stream;
  private long received;

  /// The latest tensor that is on a GPU or lent, which is read only when the timing is over.
  private @Nullable Tensor latest;

  Checker(Trial trial, int stream) {
    this.trial = trial;
    this.stream = stream;
  }

  static void checkSize(Tensor tensor, long bytes) {
    if (tensor.byteSize() != bytes) {
      throw new IllegalStateException("wrong data: " + tensor + " is not " + bytes + " B");
    }
  }

  int stream() {
    return stream;
  }

  long received() {
    return received;
  }

  @Override
  public void accept(Tensor tensor) {
    long transfer = received++;
    checkSize(tensor, trial.bytesOn(stream, transfer));
    if (trial.fromGpu() && trial.plan().kind() == Case.VARIED) {
      tensor.close();
      return;
    }
    if (trial.rotates() || trial.fromGpu() || tensor.device().isGpu()) {
      if (latest != null) {
        latest.close();
      }
      latest = tensor;
      return;
    }
    try (tensor) {
      long key = trial.key(stream, transfer);
      tensor.read(memory -> {
        Payload.checkStamp(memory, key);
        return true;
      });
    }
  }

  void finish() {
    try (Tensor last = latest) {
      if (last != null && trial.rotates()) {
        Payload.check(last, trial.key(stream, received - 1));
      } else if (last != null) {
        Payload.checkWholeStamp(last, trial.key(stream, received - 1));
      }
    }
  }
}
