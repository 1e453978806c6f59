package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Relay;
import io.tensorrelay.group.Group;
import io.tensorrelay.symmetric.SymmetricMemory;

/// Stands between a worker and the library, so that a test can plant faults.
interface Adapter {
  Adapter NONE = new Adapter() {};

  default Relay adapt(Relay relay) {
    return relay;
  }

  default Group adapt(Group group) {
    return group;
  }

  default SymmetricMemory adapt(SymmetricMemory memory) {
    return memory;
  }
}
