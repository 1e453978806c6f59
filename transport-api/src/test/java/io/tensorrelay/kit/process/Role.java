package io.tensorrelay.kit.process;

import java.io.Serializable;

/// What one process does in a test. It is sent there, so it may capture only serializable values.
@FunctionalInterface
public interface Role extends Serializable {
  void play(Member member) throws Exception;
}
