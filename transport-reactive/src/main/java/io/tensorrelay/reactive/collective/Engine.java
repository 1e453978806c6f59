package io.tensorrelay.reactive.collective;

import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Operation;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.relay.ReactiveRelay;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.IntConsumer;
import java.util.function.LongFunction;
import java.util.function.Supplier;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// The way into a group's loop for its operations. Thread-safe.
public final class Engine {
  /// The operations within [#alone]. Each blocks until it has finished.
  public interface Steps {
    void run(List<? extends Operation> operations);

    /// Runs `task` on the thread that posts, with the communicator connected and idle.
    <T> T onCommunicator(Function<Communicator, T> task);
  }

  private final Seat seat;
  private final Loop loop;
  private final Channels channels;
  private final Membership membership;
  private final Sequencer sequencer;
  private final Function<DeviceOrder, Fence> fences;

  /// Starts a group's engine on the loop of its relay, which links the ranks if they are ours.
  public Engine(
      Seat seat,
      ReactiveRelay members,
      Channels channels,
      LongFunction<Mono<Tensor>> scratch,
      Function<DeviceOrder, Fence> fences,
      Duration timeout) {
    this.seat = seat;
    this.loop = members.host().loop();
    this.channels = channels;
    this.fences = fences;
    Membership standing = new Membership(seat, loop, channels, scratch, Timer.nanos(timeout));
    this.membership = standing;
    this.sequencer = standing.sequencer();
    loop.execute(() -> standing.start(members));
  }

  public Seat seat() {
    return seat;
  }

  /// The communicator's own stream, which is destroyed with it. So this throws after the end.
  public long stream() {
    membership.checkNotOver();
    return channels.communicator().stream();
  }

  /// Starts operations together, and signals `sink` with the source of the last receive.
  public void submit(
      List<? extends Operation> operations, boolean batch, Terms terms, MonoSink<Integer> sink) {
    sink.onCancel(
        enqueue(
            () -> Planner.plan(seat, operations, batch),
            terms,
            Work.Role.PLAIN,
            outcome(sink::success, sink::error)));
  }

  /// On subscription, takes a place in the order for `body`, which runs on a thread of its own
  /// while later operations wait. It runs even if cancelled, and its result then goes to `abandon`.
  ///
  /// @param borrowed tensors that it reads
  public <T> Mono<T> alone(
      String title,
      List<Tensor> borrowed,
      Terms terms,
      Function<Steps, T> body,
      Consumer<T> abandon) {
    return Mono.create(sink -> {
      CompletableFuture<Integer> begun = new CompletableFuture<>();
      Disposable.Composite onCancel = Disposables.composite();
      Work turn =
          enqueue(
              () -> Planner.holding(seat, title, borrowed),
              terms,
              Work.Role.TURN,
              outcome(begun::complete, begun::completeExceptionally));
      sink.onCancel(onCancel);
      var _ =
          begun
              .thenApplyAsync(
                  _ -> {
                    try {
                      return body.apply(
                          steps(new Terms(terms.timeoutNs(), terms.stream(), null, false)));
                    } finally {
                      sequencer.endTurn(turn);
                    }
                  },
                  Workers.THREADS)
              .whenComplete((result, error) -> {
                if (error != null) {
                  if (!onCancel.isDisposed()) {
                    sink.error(unwrap(error));
                  }
                } else if (onCancel.add(() -> abandon.accept(result))) {
                  sink.success(result);
                }
              });
    });
  }

  private Steps steps(Terms terms) {
    return new Steps() {
      @Override
      public void run(List<? extends Operation> operations) {
        CompletableFuture<Integer> done = new CompletableFuture<>();
        var _ =
            enqueue(
                () -> Planner.plan(seat, operations, true),
                terms,
                Work.Role.STEP,
                outcome(done::complete, done::completeExceptionally));
        var _ = join(done);
      }

      @Override
      public <T> T onCommunicator(Function<Communicator, T> task) {
        CompletableFuture<T> result =
            channels.whenIdle(task).orTimeout(terms.timeoutNs(), TimeUnit.NANOSECONDS);
        Disposable watching = ended().subscribe(null, result::completeExceptionally);
        try {
          return result.join();
        } catch (CompletionException e) {
          Throwable error =
              e.getCause() instanceof TimeoutException
                  ? new RelayTimeoutException(
                      "the other ranks of "
                          + seat.label()
                          + " did not come within "
                          + Timer.describe(terms.timeoutNs()),
                      Arrival.NO)
                  : unwrap(e);
          loop.execute(() -> membership.fail(error));
          throw Exceptions.propagate(error);
        } finally {
          watching.dispose();
        }
      }
    };
  }

  /// Leases are taken under the lock, so that their order is the queue's.
  private Work enqueue(Supplier<Plan> planning, Terms terms, Work.Role role, Work.Outcome outcome) {
    Fence fence = terms.order() == null ? null : fences.apply(terms.order());
    try {
      synchronized (this) {
        Work work = new Work(sequencer, planning.get(), terms, role, fence, outcome);
        loop.execute(() -> sequencer.admit(work));
        return work;
      }
    } catch (RuntimeException e) {
      if (fence != null) {
        fence.close();
      }
      throw e;
    }
  }

  private static Work.Outcome outcome(IntConsumer onSuccess, Consumer<Throwable> onFailure) {
    return new Work.Outcome() {
      @Override
      public void success(int source) {
        onSuccess.accept(source);
      }

      @Override
      public void failure(Throwable error) {
        onFailure.accept(error);
      }
    };
  }

  private static <T> T join(CompletableFuture<T> future) {
    try {
      return future.join();
    } catch (CompletionException e) {
      throw Exceptions.propagate(unwrap(e));
    }
  }

  private static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException
        ? requireNonNullElse(error.getCause(), error)
        : error;
  }

  /// Completes if the group takes new operations, and fails as they would if not.
  public Mono<Void> checkOpen() {
    return loop.call(() -> Optional.ofNullable(membership.refusal(false)))
        .flatMap(refusal ->
            refusal.isPresent() ? Mono.error(refusal.get().toError(Arrival.NO)) : Mono.empty());
  }

  /// Completes when this rank has left, or fails with what ended the group.
  public Mono<Void> ended() {
    return membership.ended();
  }

  /// Emits why operations fail, once this rank has left or the group has failed.
  public Mono<Cause> ending() {
    return membership.ending();
  }

  /// Fails as operations do, once this rank has left or the group has failed.
  public <T> Mono<T> failWhenEnded() {
    return ending().flatMap(cause -> Mono.error(cause.toError(Arrival.NO)));
  }

  /// Completes when the communicators have ended, which may be never.
  public Mono<Void> freed() {
    return membership.freed();
  }

  public void abort(String reason) {
    loop.execute(() -> membership.abort(reason));
  }

  /// Leaves once the operations so far have finished, or aborts at the deadline.
  public void close(Duration deadline) {
    loop.execute(() -> membership.close(Math.max(0, Timer.nanos(deadline))));
  }
}
