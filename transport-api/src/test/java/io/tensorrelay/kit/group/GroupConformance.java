package io.tensorrelay.kit.group;

import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;

/// The suites that every back end of groups inherits. They share one set of processes.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@Timeout(120)
public abstract class GroupConformance {
  final RankProcesses processes;

  protected GroupConformance(RankProcesses.Backing backing) {
    this.processes = new RankProcesses(backing);
  }

  @AfterAll
  final void stopProcesses() {
    processes.close();
  }

  @Nested
  final class Results extends OperationSuite {
    Results() {
      super(GroupConformance.this.processes);
    }
  }

  @Nested
  final class Agreement extends AgreementSuite {
    Agreement() {
      super(GroupConformance.this.processes);
    }
  }

  @Nested
  final class Meetings extends MeetingSuite {
    Meetings() {
      super(GroupConformance.this.processes);
    }
  }

  @Nested
  final class Endings extends EndingSuite {
    Endings() {
      super(GroupConformance.this.processes);
    }
  }
}
