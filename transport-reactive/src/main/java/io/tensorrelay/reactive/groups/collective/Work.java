package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.error.RelayException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.tensor.Fence;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Consumer;
import java.util.function.IntConsumer;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;

/// A subscribed operation. But for [#dispose()], it is for the loop.
///
/// It has two ends: its subscriber hears the outcome at once, and its memory goes back when the
/// device has let go.
final class Work extends Timer implements Disposable, Operation {
  /// How far it has come.
  enum State {
    WAITING,
    ANNOUNCED,
    RUNNING,
    ENDED
  }

  /// Hears its one outcome.
  interface Outcome {
    /// `source` is the other side of its last transfer, where the coordinator chose one.
    void success(int source);

    void failure(Throwable error);

    static Outcome of(IntConsumer onSuccess, Consumer<Throwable> onFailure) {
      return new Outcome() {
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
  }

  /// Takes it through its states. Only [#cancel] is called off the loop.
  interface Owner {
    void admit(Work work);

    void onDeadline(Work work);

    void cancel(Work work);

    void onFault(Throwable fault);
  }

  /// Whether it is one operation, several steps that let nothing come between, or one such step.
  enum Role {
    PLAIN,
    EXCLUSIVE,
    STEP
  }

  final Plan plan;
  final Terms terms;
  final Role role;
  State state = State.WAITING;
  long id;
  int source = -1;

  /// Whom the coordinator says that it waits for.
  String missing = "";

  /// Whether the first part of its time has passed.
  boolean late;

  /// Once all of it has, the text of its timeout.
  @Nullable String overdue;

  /// Whether it has also outlasted the time that it then had to learn its true outcome.
  boolean givenUp;

  boolean withdrawn;

  private final Owner owner;
  private final Outcome outcome;
  private @Nullable Fence fence;
  private @Nullable Tensor scratch;
  private boolean answered;
  private boolean succeeded;
  private volatile boolean cancelled;

  Work(Owner owner, Plan plan, Terms terms, Role role, @Nullable Fence fence, Outcome outcome) {
    this.owner = owner;
    this.plan = plan;
    this.terms = terms;
    this.role = role;
    this.fence = fence;
    this.outcome = outcome;
  }

  /// One that takes the place of refused operations, and that nobody listens to.
  static Work standIn(Owner owner, Plan plan, Terms terms, Role role) {
    Work work = new Work(owner, plan, terms, role, null, Outcome.of(_ -> {}, _ -> {}));
    work.withdrawn = plan.hasCollective;
    return work;
  }

  /// Whether its subscriber has heard of a success, or still waits for the outcome.
  boolean isWanted() {
    return succeeded || !(answered || cancelled);
  }

  void takeScratch(Tensor memory) {
    if (state == State.ENDED) {
      memory.close();
      return;
    }
    scratch = memory;
    try (Lease lease = Tensors.lease(memory, true)) {
      plan.bind(lease.span());
    }
  }

  boolean isReady() {
    if (fence != null && fence.isDone()) {
      fence.close();
      fence = null;
    }
    return fence == null
        && plan.leases.isGranted()
        && (scratch != null || plan.scratchBytes() == 0);
  }

  /// What it is waiting for, in words.
  String waitingFor() {
    return switch (state) {
      case WAITING ->
          fence != null
              ? "the GPU work that it comes after"
              : plan.leases.isGranted() ? "an earlier operation" : "an earlier user of its tensors";
      case ANNOUNCED -> missing.isEmpty() ? "its counterpart" : missing;
      case RUNNING, ENDED -> "the other ranks, or for the data";
    };
  }

  void succeed() {
    if (answer()) {
      succeeded = true;
      Loop.guarded(() -> outcome.success(source));
    }
  }

  void fail(Throwable error) {
    if (answer()) {
      Loop.guarded(() -> outcome.failure(error));
    }
  }

  private boolean answer() {
    boolean first = !answered;
    answered = true;
    return first && !cancelled;
  }

  /// Gives back what it holds. Safe to repeat.
  void release() {
    state = State.ENDED;
    if (fence != null) {
      fence.close();
      fence = null;
    }
    if (scratch != null) {
      scratch.close();
    }
    plan.leases.release();
  }

  /// Its first command on the loop.
  @Override
  public void run() {
    owner.admit(this);
  }

  @Override
  public void abort(RelayException error) {
    owner.onFault(error);
    if (state != State.RUNNING) {
      release();
    }
    fail(error);
  }

  @Override
  protected void onDeadline() {
    owner.onDeadline(this);
  }

  @Override
  public void dispose() {
    cancelled = true;
    owner.cancel(this);
  }
}
