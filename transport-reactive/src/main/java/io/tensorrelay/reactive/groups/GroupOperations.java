package io.tensorrelay.reactive.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Batch;
import io.tensorrelay.group.Collectives;
import io.tensorrelay.group.Operation;
import io.tensorrelay.group.SparseRows;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.groups.collective.GroupInfo;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import io.tensorrelay.reactive.groups.collective.Planner;
import io.tensorrelay.reactive.groups.collective.Terms;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Tensor;
import java.lang.ref.Reference;
import java.time.Duration;
import java.util.List;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.util.context.ContextView;

/// A group's operations under one set of terms.
class GroupOperations implements Collectives {
  /// The keys of a group's scopes in a Reactor context.
  record StreamKey(OperationQueue operationQueue) {}

  record EnabledKey(OperationQueue operationQueue) {}

  private final GroupResources resources;
  private final OperationQueue operationQueue;
  private final Terms terms;

  /// What all views of a group share. Once it is collected, the application has lost the group.
  private final Object anchor;

  GroupOperations(
      GroupResources resources, OperationQueue operationQueue, Terms terms, Object anchor) {
    this.anchor = anchor;
    this.resources = resources;
    this.operationQueue = operationQueue;
    this.terms = terms;
  }

  public final GroupResources resources() {
    return resources;
  }

  public final OperationQueue operationQueue() {
    return operationQueue;
  }

  /// The terms that hold without a scope.
  public final Terms terms() {
    return terms;
  }

  @Override
  public final Collectives on(long stream) {
    checkOnGpu();
    return with(new Terms(terms.timeoutNs(), stream, terms.order(), terms.earlyReply()));
  }

  @Override
  public final Collectives within(Duration timeout) {
    return with(
        new Terms(Timer.positiveNanos(timeout), terms.stream(), terms.order(), terms.earlyReply()));
  }

  @Override
  public final Collectives after(DeviceOrder order) {
    checkOnGpu();
    return with(
        new Terms(terms.timeoutNs(), terms.stream(), requireNonNull(order), terms.earlyReply()));
  }

  @Override
  public final Collectives whenQueued() {
    checkOnGpu();
    return with(new Terms(terms.timeoutNs(), terms.stream(), terms.order(), true));
  }

  private Collectives with(Terms other) {
    return new GroupOperations(resources, operationQueue, other, anchor);
  }

  final void checkOnGpu() {
    if (!operationQueue.info().device().isGpu()) {
      throw new IllegalStateException(
          operationQueue.info().label() + " is on the host, which has no streams");
    }
  }

  @Override
  public final Mono<Void> submit(Operation operation) {
    return run(List.of(operation), false).then();
  }

  @Override
  public final Mono<Void> submitAll(List<? extends Operation> operations) {
    return operations.isEmpty()
        ? operationQueue.checkOpen()
        : run(List.copyOf(operations), true).then();
  }

  @Override
  public final Mono<Integer> receiveFromAny(Tensor tensor, int tag) {
    return run(List.of(new Operation.Receive(tensor, ANY_SOURCE, tag)), false);
  }

  @Override
  public final Mono<SparseRows> allReduceSparse(SparseRows rows) {
    return this.<SparseRows>start(
            Planner.ANY_COLLECTIVE,
            (given, sink) ->
                SparseSum.start(
                    resources::allocate, resources::copyQueue, operationQueue, given, rows, sink))
        .doOnDiscard(SparseRows.class, SparseRows::close);
  }

  @Override
  public final Mono<Void> allGatherCoalesced(List<Tensor> inputs, List<Tensor> outputs) {
    return orRefusal(() -> Collectives.super.allGatherCoalesced(inputs, outputs));
  }

  @Override
  public final Mono<Void> reduceScatterCoalesced(
      List<Tensor> inputs, List<Tensor> outputs, ReduceOp op) {
    return orRefusal(() -> Collectives.super.reduceScatterCoalesced(inputs, outputs, op));
  }

  /// Puts off the error of a collective that cannot be built until it would take its place.
  private Mono<Void> orRefusal(Supplier<Mono<Void>> collective) {
    try {
      return collective.get();
    } catch (IllegalArgumentException e) {
      return start(
          Planner.ANY_COLLECTIVE,
          (_, _) -> {
            throw e;
          });
    }
  }

  @Override
  public final Mono<Void> batch(Consumer<? super Batch> fill) {
    return Collectives.super.batch(batch -> {
      try {
        fill.accept(batch);
      } catch (RuntimeException e) {
        // Nobody knows what the batch would have held, so nothing can stand in for it.
        GroupInfo info = operationQueue.info();
        if (info.ours() && info.checked() && info.size() > 1) {
          operationQueue.abort("rank " + info.rank() + " could not fill a batch: " + e);
        }
        throw e;
      }
    });
  }

  private Mono<Integer> run(List<? extends Operation> operations, boolean batch) {
    return start(
        operations, (given, sink) -> operationQueue.submit(operations, batch, given, sink));
  }

  /// Every operation starts here, so that whatever refuses it also fails its counterparts.
  private <T> Mono<T> start(
      List<? extends Operation> operations, BiConsumer<Terms, MonoSink<T>> submit) {
    return Mono.create(sink -> {
      try {
        submit.accept(termsIn(sink.contextView()), sink);
      } catch (RuntimeException | Error e) {
        operationQueue.refuse(operations, terms, e);
        sink.error(e);
      } finally {
        Reference.reachabilityFence(anchor);
      }
    });
  }

  private Terms termsIn(ContextView scope) {
    if (scope.isEmpty()) {
      return terms;
    }
    if (Boolean.FALSE.equals(scope.getOrDefault(new EnabledKey(operationQueue), true))) {
      throw new IllegalStateException(operationQueue.info().label() + " is disabled in this scope");
    }
    Long stream =
        terms.stream() != null
            ? terms.stream()
            : scope.<Long>getOrEmpty(new StreamKey(operationQueue)).orElse(null);
    return new Terms(terms.timeoutNs(), stream, terms.order(), terms.earlyReply());
  }
}
