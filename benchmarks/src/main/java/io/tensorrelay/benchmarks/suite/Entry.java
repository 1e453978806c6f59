package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Plan;

/// One line of a row: a contender and the trial that it makes. Rows may share a trial.
record Entry(String label, Contender contender, Plan plan) {
  static final String OURS = "TensorRelay";
  static final String FLOOR = "native floor";
}
