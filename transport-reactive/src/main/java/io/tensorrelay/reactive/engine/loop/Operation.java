package io.tensorrelay.reactive.engine.loop;

import io.tensorrelay.error.RelayException;
import java.util.function.Consumer;

/// A command or a timer that a subscriber is waiting on, and which so may not just be lost.
public interface Operation extends Runnable {
  /// Signals this error, unless there was a signal, because the loop's work on it has thrown.
  void abort(RelayException error);

  static Operation of(Runnable command, Consumer<RelayException> onAbort) {
    return new Operation() {
      @Override
      public void run() {
        command.run();
      }

      @Override
      public void abort(RelayException error) {
        onAbort.accept(error);
      }
    };
  }
}
