package io.tensorrelay.group;

import java.util.ArrayList;
import java.util.List;

/// Collects operations for [Collectives#batch]. Not thread-safe.
public final class Batch implements Operations<Batch> {
  private final List<Operation> operations = new ArrayList<>();

  Batch() {}

  @Override
  public Batch submit(Operation operation) {
    operations.add(operation);
    return this;
  }

  @Override
  public Batch submitAll(List<? extends Operation> more) {
    operations.addAll(more);
    return this;
  }

  List<Operation> operations() {
    return operations;
  }
}
