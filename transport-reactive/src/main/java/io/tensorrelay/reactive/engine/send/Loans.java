package io.tensorrelay.reactive.engine.send;

import io.netty.util.collection.LongObjectHashMap;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.function.BooleanSupplier;

/// The tensors that one link's peer has borrowed, or may have. For the loop.
public final class Loans {
  private static final long RECHECK_NS = 50_000_000;

  private record Loan(LeasedTensors tensors, String stream, long startNs) {}

  private final Loop loop;
  private final LongObjectHashMap<Loan> open = new LongObjectHashMap<>(2);

  Loans(Loop loop) {
    this.loop = loop;
  }

  /// Takes over the lease of the put with this id.
  void add(long id, LeasedTensors tensors, String stream) {
    open.put(id, new Loan(tensors, stream, loop.nowNs()));
  }

  public boolean isEmpty() {
    return open.isEmpty();
  }

  public void onReturn(long id) {
    Loan loan = open.remove(id);
    if (loan == null) {
      throw new ProtocolException("RETURN names no loan");
    }
    loan.tensors().release();
  }

  /// On a link that is down, ends the loan with this id, if there is one.
  public void end(long id) {
    if (open.containsKey(id)) {
      onReturn(id);
    }
  }

  /// On a link that is down, ends them all once `hasLetGo` says so. It asks that on a worker.
  public void endWhen(BooleanSupplier hasLetGo, Executor workers) {
    if (isEmpty()) {
      return;
    }
    Timer again = Timer.of(() -> endWhen(hasLetGo, workers));
    workers.execute(() ->
        loop.execute(
            hasLetGo.getAsBoolean() ? this::endAll : () -> loop.schedule(again, RECHECK_NS)));
  }

  private void endAll() {
    List<Loan> ended = List.copyOf(open.values());
    open.clear();
    ended.forEach(loan -> loan.tensors().release());
  }

  void describe(SnapshotBuilder snapshot, int peer) {
    for (Loan loan : open.values()) {
      snapshot.add(
          RelaySnapshot.Kind.PUT,
          peer,
          loan.stream(),
          LeasedTensors.describe(loan.tensors().specs()),
          "it is lent, and the receiver has not closed it",
          loan.startNs());
    }
  }
}
