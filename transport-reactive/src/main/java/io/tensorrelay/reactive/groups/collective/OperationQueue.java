package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.Relay;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Operation;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Communicator;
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
import java.util.function.LongFunction;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// The way into a group's loop for its operations. Thread-safe.
public final class OperationQueue {
  /// The operations within [#alone]. Each blocks until it has finished.
  public interface Steps {
    void run(List<? extends Operation> operations);

    /// Prepares the next step on this rank alone. If that throws, the step fails on the others.
    <T> T prepare(Supplier<T> preparation);

    /// Runs `task` on the thread that posts, with the communicator connected and idle.
    <T> T onCommunicator(Function<Communicator, T> task);
  }

  private final GroupInfo info;
  private final Loop loop;
  private final Communicators communicators;
  private final Membership membership;
  private final Sequencer sequencer;
  private final @Nullable Accelerator gpu;

  /// Starts on the loop of its relay, which links the ranks if they are ours.
  public OperationQueue(
      GroupInfo info,
      Loop loop,
      Relay members,
      Communicators communicators,
      LongFunction<Mono<Tensor>> scratch,
      @Nullable Accelerator gpu,
      Duration timeout) {
    this.info = info;
    this.loop = loop;
    this.communicators = communicators;
    this.gpu = gpu;
    Membership standing = new Membership(info, loop, communicators, scratch, Timer.nanos(timeout));
    this.membership = standing;
    this.sequencer = standing.sequencer();
    loop.execute(() -> standing.start(members));
  }

  public GroupInfo info() {
    return info;
  }

  /// The communicator's own stream, which is destroyed with it. So this throws after the end.
  public long stream() {
    membership.checkNotOver();
    return communicators.communicator().stream();
  }

  /// Starts operations together, and signals `sink` with the source of the last receive.
  public void submit(
      List<? extends Operation> operations, boolean batch, Terms terms, MonoSink<Integer> sink) {
    sink.onCancel(
        enqueue(
            () -> Planner.plan(info, operations, batch),
            terms,
            Work.Role.PLAIN,
            Work.Outcome.of(sink::success, sink::error)));
  }

  /// Says that this rank has refused these operations, so that their counterparts fail too.
  public void refuse(List<? extends Operation> operations, Terms terms, Throwable why) {
    refuse(operations, terms, Work.Role.PLAIN, why);
  }

  private void refuse(
      List<? extends Operation> operations, Terms terms, Work.Role role, Throwable why) {
    Plan plan = Planner.standIn(info, operations, why);
    if (plan != null) {
      Work standIn = Work.standIn(sequencer, plan, terms, role);
      loop.execute(standIn);
    }
  }

  /// Waits for every rank to come to a split, and then runs `onMet` on the loop. Disposing the
  /// result, or the timeout, withdraws this rank. If that comes too late, `onMet` still runs.
  public Disposable enterSplit(Duration timeout, Runnable onMet, Consumer<Throwable> onFailure) {
    SplitBarrier splitBarrier = membership.splitBarrier();
    SplitBarrier.Entry entry = splitBarrier.new Entry(onMet, onFailure);
    loop.execute(() -> {
      Cause refusal = membership.refusal(false);
      if (refusal != null) {
        onFailure.accept(refusal.toError(Arrival.NO));
      } else {
        splitBarrier.enterSplit(entry, Timer.nanos(timeout));
      }
    });
    return () -> loop.execute(() -> splitBarrier.withdraw(entry));
  }

  /// On subscription, takes a place in the order for `body`, which runs on a thread of its own
  /// while later operations wait. It runs even if cancelled, and its result then goes to `abandon`.
  ///
  /// @param inputs tensors that it reads
  public <T> Mono<T> alone(
      String title,
      List<Tensor> inputs,
      Terms terms,
      Function<Steps, T> body,
      Consumer<T> abandon) {
    return Mono.create(sink -> startAlone(title, inputs, terms, body, abandon, sink));
  }

  /// As [#alone], within a subscription. It throws if it refuses the tensors.
  public <T> void startAlone(
      String title,
      List<Tensor> inputs,
      Terms terms,
      Function<Steps, T> body,
      Consumer<T> abandon,
      MonoSink<T> sink) {
    CompletableFuture<Integer> begun = new CompletableFuture<>();
    Disposable.Composite onCancel = Disposables.composite();
    Work exclusive =
        enqueue(
            () -> Planner.holding(info, title, inputs),
            terms,
            Work.Role.EXCLUSIVE,
            Work.Outcome.of(begun::complete, begun::completeExceptionally));
    sink.onCancel(onCancel);
    Steps steps = steps(new Terms(terms.timeoutNs(), terms.stream(), null, false));
    var _ =
        begun
            .thenApplyAsync(_ -> body.apply(steps), Workers.THREADS)
            .whenComplete((result, wrapped) -> {
              Throwable error = wrapped == null ? null : unwrap(wrapped);
              if (error instanceof Error) {
                // As with a full heap. The other ranks would wait for steps that never come.
                fail(error);
              }
              if (!begun.isCompletedExceptionally()) {
                sequencer.endExclusive(exclusive);
              }
              if (error != null) {
                if (!onCancel.isDisposed()) {
                  sink.error(error);
                }
              } else if (onCancel.add(() -> abandon.accept(result))) {
                sink.success(result);
              }
            });
  }

  private Steps steps(Terms terms) {
    return new Steps() {
      @Override
      public void run(List<? extends Operation> operations) {
        CompletableFuture<Integer> done = new CompletableFuture<>();
        var _ =
            prepare(() ->
                enqueue(
                    () -> Planner.plan(info, operations, true),
                    terms,
                    Work.Role.STEP,
                    Work.Outcome.of(done::complete, done::completeExceptionally)));
        var _ = join(done);
      }

      @Override
      public <T> T prepare(Supplier<T> preparation) {
        try {
          return preparation.get();
        } catch (RuntimeException e) {
          refuse(Planner.ANY_COLLECTIVE, terms, Work.Role.STEP, e);
          throw e;
        }
      }

      @Override
      public <T> T onCommunicator(Function<Communicator, T> task) {
        CompletableFuture<T> result =
            communicators.whenIdle(task).orTimeout(terms.timeoutNs(), TimeUnit.NANOSECONDS);
        Disposable watching = ended().subscribe(null, result::completeExceptionally);
        try {
          return result.join();
        } catch (CompletionException e) {
          Throwable error =
              e.getCause() instanceof TimeoutException
                  ? new RelayTimeoutException(
                          "the other ranks of "
                              + info.label()
                              + " did not come within "
                              + Timer.describe(terms.timeoutNs()),
                          Arrival.NO)
                      .afterProgress()
                  : unwrap(e);
          fail(error);
          throw Exceptions.propagate(error);
        } finally {
          watching.dispose();
        }
      }
    };
  }

  /// Leases are taken under the lock, so that their order is the queue's.
  private Work enqueue(Supplier<Plan> planning, Terms terms, Work.Role role, Work.Outcome outcome) {
    if (terms.stream() != null) {
      requireNonNull(gpu).checkStream(terms.stream());
    }
    Fence fence = terms.order() == null ? null : requireNonNull(gpu).fence(terms.order());
    try {
      synchronized (this) {
        Work work = new Work(sequencer, planning.get(), terms, role, fence, outcome);
        loop.execute(work);
        return work;
      }
    } catch (RuntimeException e) {
      if (fence != null) {
        fence.close();
      }
      throw e;
    }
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

  /// Ends the group over an error, whose kind its operations get.
  public void fail(Throwable error) {
    loop.execute(() -> membership.fail(error));
  }

  public void abort(String reason) {
    loop.execute(() -> membership.abort(reason));
  }

  /// Leaves once the operations so far have finished, or aborts at the deadline.
  public void close(Duration deadline) {
    loop.execute(() -> membership.close(Math.max(0, Timer.nanos(deadline))));
  }
}
