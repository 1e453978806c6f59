package io.tensorrelay.kit;

import io.tensorrelay.RelayBuilder;
import java.io.Serializable;

/// Settings that a test adds to one rank's builder.
@FunctionalInterface
interface Setup extends Serializable {
  Setup DEFAULTS = (_, _) -> {};

  void apply(RelayBuilder builder, int rank);
}
