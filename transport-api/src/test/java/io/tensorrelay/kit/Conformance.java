package io.tensorrelay.kit;

import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.TestInstance;

/// The suites that every back end inherits. They share one set of processes.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
public abstract class Conformance {
  final World world;

  protected Conformance(Subject subject) {
    this.world = new World(subject);
  }

  @AfterAll
  final void stopProcesses() {
    world.close();
  }

  @Nested
  final class Transfers extends TransferSuite {
    Transfers() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Tensors extends TensorSuite {
    Tensors() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Pages extends PageSuite {
    Pages() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Offers extends OfferSuite {
    Offers() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Flow extends FlowSuite {
    Flow() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Timeouts extends TimeoutSuite {
    Timeouts() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Cancellation extends CancelSuite {
    Cancellation() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Topology extends TopologySuite {
    Topology() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Joining extends JoinSuite {
    Joining() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Closing extends CloseSuite {
    Closing() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class LostPeers extends LostPeerSuite {
    LostPeers() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Streams extends StreamSuite {
    Streams() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class ManyStreams extends ManyStreamsSuite {
    ManyStreams() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Serving extends ServeSuite {
    Serving() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Messages extends MessageSuite {
    Messages() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Prepared extends PreparedSuite {
    Prepared() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Lending extends LendSuite {
    Lending() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Cleanup extends CleanupSuite {
    Cleanup() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Retries extends RetrySuite {
    Retries() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Faults extends FaultSuite {
    Faults() {
      super(Conformance.this.world);
    }
  }

  @Nested
  final class Rejoining extends RejoinSuite {
    Rejoining() {
      super(Conformance.this.world);
    }
  }
}
