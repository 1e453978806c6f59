package io.tensorrelay.kit.group;

import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;

/// The suites that every back end of groups inherits. They share one set of processes.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@Timeout(120)
public abstract class GroupConformance {
  final Troupe troupe;

  protected GroupConformance(Troupe.Backing backing) {
    this.troupe = new Troupe(backing);
  }

  @AfterAll
  final void stopProcesses() {
    troupe.close();
  }

  @Nested
  final class Results extends OperationSuite {
    Results() {
      super(GroupConformance.this.troupe);
    }
  }

  @Nested
  final class Agreement extends AgreementSuite {
    Agreement() {
      super(GroupConformance.this.troupe);
    }
  }

  @Nested
  final class Meetings extends MeetingSuite {
    Meetings() {
      super(GroupConformance.this.troupe);
    }
  }

  @Nested
  final class Endings extends EndingSuite {
    Endings() {
      super(GroupConformance.this.troupe);
    }
  }
}
