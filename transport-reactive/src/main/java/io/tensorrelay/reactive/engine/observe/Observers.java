package io.tensorrelay.reactive.engine.observe;

import io.tensorrelay.reactive.engine.loop.Loop;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import reactor.core.Disposable;

/// Whoever wants to hear of one engine's transfers. Thread-safe.
public final class Observers {
  private static final boolean HAS_RECORDER = ModuleLayer.boot().findModule("jdk.jfr").isPresent();

  private final int self;
  private final List<Consumer<Transfer>> listeners = new CopyOnWriteArrayList<>();

  public Observers(int self) {
    this.self = self;
  }

  /// Calls `listener` on the loop, until the result is disposed.
  public Disposable add(Consumer<Transfer> listener) {
    listeners.add(listener);
    return () -> listeners.remove(listener);
  }

  /// Whether a report is worth making.
  public boolean isOn() {
    return !listeners.isEmpty() || isRecording();
  }

  public void report(Transfer transfer) {
    if (isRecording()) {
      TransferEvent.record(self, transfer);
    }
    listeners.forEach(listener -> Loop.guarded(() -> listener.accept(transfer)));
  }

  private static boolean isRecording() {
    return HAS_RECORDER && TransferEvent.Switch.isOn();
  }
}
