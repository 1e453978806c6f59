package io.tensorrelay.kit;

import java.io.Serializable;

/// What one rank does in a test.
@FunctionalInterface
interface Part extends Serializable {
  void play(Rank rank) throws Exception;
}
