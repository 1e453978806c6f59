package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.spi.Signaller;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// One stream's operations, oldest first: those that are posted, and then those held back. For the
/// loop.
///
/// What follows a wait is held back until that has passed, so a failed wait never lets this rank
/// copy or signal data that it does not have. Only another wait may be queued behind it.
final class StreamBacklog {
  /// Well within CUDA's launch queue, which would block the loop behind a wait.
  private static final int MAX_POSTED = 128;

  final long stream;
  private final Signaller.Queue queue;
  private final Deque<Request> posted = new ArrayDeque<>();
  private final Deque<Request> held = new ArrayDeque<>();
  private int postedWaits;

  StreamBacklog(long stream, Signaller.Queue queue) {
    this.stream = stream;
    this.queue = queue;
  }

  void hold(Request request) {
    held.add(request);
  }

  void dropHeld(Request request) {
    held.remove(request);
  }

  /// The first that is held back, if it may be posted now.
  @Nullable Request due() {
    Request next = held.peek();
    return next != null
            && posted.size() < MAX_POSTED
            && (postedWaits == 0 || (next.terms.earlyReply() && next.onlyWaits()))
            && next.isReady()
        ? next
        : null;
  }

  /// Posts what [#due()] gave, which stays held if this throws.
  void postDue() {
    Request request = held.element();
    request.ticket = queue.post(request.step);
    posted.add(held.remove());
    postedWaits += request.waits() ? 1 : 0;
  }

  /// Takes out the oldest operation, if the device has finished it.
  @Nullable Request takeFinished() {
    Request oldest = posted.peek();
    if (oldest == null || oldest.ticket > queue.finished()) {
      return null;
    }
    postedWaits -= oldest.waits() ? 1 : 0;
    return posted.remove();
  }

  boolean skipWaits(Request request) {
    return queue.skipWaits(request.ticket);
  }

  void checkHealth() {
    if (!posted.isEmpty()) {
      queue.checkHealth();
    }
  }

  List<Request> requests() {
    return Stream.concat(posted.stream(), held.stream()).toList();
  }

  boolean isIdle() {
    return posted.isEmpty() && held.isEmpty();
  }

  void close() {
    queue.close();
  }
}
