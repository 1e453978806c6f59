package io.tensorrelay.reactive.group;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Collectives;
import io.tensorrelay.group.Operation;
import io.tensorrelay.group.SparseRows;
import io.tensorrelay.reactive.collective.Engine;
import io.tensorrelay.reactive.collective.Terms;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import reactor.core.publisher.Mono;
import reactor.util.context.ContextView;

/// A group's operations under one set of terms.
class View implements Collectives {
  /// The keys of a group's scopes in a Reactor context.
  record StreamKey(Engine engine) {}

  record EnabledKey(Engine engine) {}

  private final Rig rig;
  private final Engine engine;
  private final Terms terms;

  View(Rig rig, Engine engine, Terms terms) {
    this.rig = rig;
    this.engine = engine;
    this.terms = terms;
  }

  public final Rig rig() {
    return rig;
  }

  public final Engine engine() {
    return engine;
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
    return new View(rig, engine, other);
  }

  final void checkOnGpu() {
    if (!engine.seat().device().isGpu()) {
      throw new IllegalStateException(
          engine.seat().label() + " is on the host, which has no streams");
    }
  }

  @Override
  public final Mono<Void> submit(Operation operation) {
    return run(List.of(operation), false).then();
  }

  @Override
  public final Mono<Void> submitAll(List<? extends Operation> operations) {
    return operations.isEmpty() ? engine.checkOpen() : run(List.copyOf(operations), true).then();
  }

  @Override
  public final Mono<Integer> receiveFromAny(Tensor tensor, int tag) {
    return run(List.of(new Operation.Receive(tensor, ANY_SOURCE, tag)), false);
  }

  @Override
  public final Mono<SparseRows> allReduceSparse(SparseRows rows) {
    return Mono.deferContextual(scope -> SparseSum.run(rig, engine, termsIn(scope), rows));
  }

  private Mono<Integer> run(List<? extends Operation> operations, boolean batch) {
    return Mono.create(sink -> engine.submit(operations, batch, termsIn(sink.contextView()), sink));
  }

  private Terms termsIn(ContextView scope) {
    if (scope.isEmpty()) {
      return terms;
    }
    if (Boolean.FALSE.equals(scope.getOrDefault(new EnabledKey(engine), true))) {
      throw new IllegalStateException(engine.seat().label() + " is disabled in this scope");
    }
    Long stream =
        terms.stream() != null
            ? terms.stream()
            : scope.<Long>getOrEmpty(new StreamKey(engine)).orElse(null);
    return new Terms(terms.timeoutNs(), stream, terms.order(), terms.earlyReply());
  }
}
