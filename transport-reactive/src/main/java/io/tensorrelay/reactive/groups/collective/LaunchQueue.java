package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.Communicator;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// A communicator that is made and connected when first needed, and the launches that are on it.
public final class LaunchQueue {
  /// Well within CUDA's launch queue, so that a post does not block while it has the GPU's gate.
  private static final int MAX_OUTSTANDING = 128;

  private static final long POLL_NS = 20_000;

  /// Oldest first. For the loop.
  final Deque<PendingLaunch> launches = new ArrayDeque<>();

  private final Supplier<Communicator> create;
  private final Consumer<Communicator> connect;
  private final int otherSide;
  private volatile @Nullable Communicator communicator;
  private volatile boolean ended;

  // For the posting thread.
  private List<Long> ownStream = List.of();
  private long issued;

  /// Makes a launch queue whose two functions may block.
  ///
  /// @param otherSide the number that the peer has in the communicator of a pair, or -1
  public LaunchQueue(Supplier<Communicator> create, Consumer<Communicator> connect, int otherSide) {
    this.create = create;
    this.connect = connect;
    this.otherSide = otherSide;
  }

  /// The whole group's launch queue, on a communicator that exists already.
  public static LaunchQueue of(Communicator communicator, Consumer<Communicator> connect) {
    LaunchQueue launchQueue = new LaunchQueue(() -> communicator, connect, -1);
    launchQueue.communicator = communicator;
    return launchQueue;
  }

  /// The communicator of a launch queue from [#of].
  public Communicator communicator() {
    return requireNonNull(communicator);
  }

  /// For the posting thread.
  void post(PendingLaunch launch, boolean mayWait) {
    try {
      Communicator target = connected();
      if (mayWait) {
        awaitTicket(target, issued - MAX_OUTSTANDING);
        if (launch.notBeforeNs != null) {
          awaitTime(launch.notBeforeNs);
        }
      }
      List<Call> calls =
          otherSide < 0
              ? launch.together
              : launch.together.stream().map(call -> call.with(otherSide)).toList();
      issued = target.post(launch.toLaunch(calls, ownStream));
      launch.ticket = issued;
    } catch (RuntimeException | Error e) {
      ended = true;
      launch.error = e;
    }
  }

  /// The connected communicator, once nothing is on it. For the posting thread.
  Communicator idle() {
    Communicator target = connected();
    awaitTicket(target, issued);
    return target;
  }

  private Communicator connected() {
    checkNotEnded();
    if (ownStream.isEmpty()) {
      Communicator made = create.get();
      communicator = made;
      if (ended) {
        made.abort();
      }
      checkNotEnded();
      connect.accept(made);
      ownStream = List.of(made.stream());
    }
    return communicator();
  }

  private void awaitTicket(Communicator target, long ticket) {
    while (target.finished() < ticket) {
      checkNotEnded();
      LockSupport.parkNanos(POLL_NS);
    }
  }

  /// Spins, since a park overshoots by a good part of so short a wait.
  private void awaitTime(long timeNs) {
    while (System.nanoTime() - timeNs < 0) {
      checkNotEnded();
      Thread.onSpinWait();
    }
  }

  private void checkNotEnded() {
    if (ended) {
      throw new RelayClosedException("the group has ended", Arrival.NO);
    }
  }

  /// Posts nothing more.
  void stop() {
    ended = true;
  }

  /// Ends the communicator after [#stop()]. May never return.
  void end(Consumer<Communicator> how) {
    Communicator target = communicator;
    if (target != null) {
      how.accept(target);
    }
  }

  void checkHealth() {
    Communicator target = communicator;
    if (target != null && !launches.isEmpty()) {
      target.checkHealth();
    }
  }
}
