package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.CopyQueue;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;

/// The copies on one of the GPU's queues. All that were queued in one turn share a ticket.
final class DeviceQueue {
  final CopyQueue queue;
  private final List<Copy> unsubmitted = new ArrayList<>();
  private final ArrayDeque<Copy> running = new ArrayDeque<>();

  DeviceQueue(CopyQueue queue) {
    this.queue = queue;
  }

  /// Waits for a copy whose bytes have been queued.
  void add(Copy copy) {
    unsubmitted.add(copy);
  }

  boolean isBusy() {
    return !unsubmitted.isEmpty() || !running.isEmpty();
  }

  int poll() {
    if (!isBusy()) {
      return 0;
    }
    submit();
    long finished = 0;
    try {
      finished = queue.finished();
    } catch (NativeFailureException e) {
      failAll(e);
    }
    int work = 0;
    for (; !running.isEmpty() && running.element().ticket <= finished; work++) {
      running.remove().finish();
    }
    return work;
  }

  void close() {
    if (!isBusy()) {
      queue.close();
    }
  }

  /// Starts the copies that were queued, and tells no listener.
  void submit() {
    if (unsubmitted.isEmpty()) {
      return;
    }
    try {
      long ticket = queue.submit();
      for (int i = 0; i < unsubmitted.size(); i++) {
        unsubmitted.get(i).ticket = ticket;
        running.add(unsubmitted.get(i));
      }
    } catch (NativeFailureException e) {
      running.addAll(unsubmitted);
      failAll(e);
    }
    unsubmitted.clear();
  }

  /// After such an error the device has let go of everything.
  private void failAll(NativeFailureException e) {
    for (Copy copy : running) {
      copy.fail(e);
      copy.ticket = 0;
    }
  }
}
