package io.tensorrelay.reactive.engine.observe;

import jdk.jfr.Category;
import jdk.jfr.DataAmount;
import jdk.jfr.Description;
import jdk.jfr.Enabled;
import jdk.jfr.Event;
import jdk.jfr.FlightRecorder;
import jdk.jfr.Label;
import jdk.jfr.Name;
import jdk.jfr.StackTrace;
import jdk.jfr.Timespan;

/// A [Transfer] for the flight recorder. It is off unless asked for: there may be millions a
/// second.
@Name("io.tensorrelay.Transfer")
@Label("Tensor Transfer")
@Description("A put or an incoming message has ended")
@Category("TensorRelay")
@Enabled(false)
@StackTrace(false)
final class TransferEvent extends Event {
  boolean sent;
  int rank;
  int peer;
  String transport = "";
  String stream = "";
  @DataAmount long bytes;
  String outcome = "";
  @Timespan long latency;
  @Timespan long creditWait;

  /// Keeps this class from being loaded while no recorder has started.
  static final class Switch {
    private Switch() {}

    static boolean isOn() {
      return FlightRecorder.isInitialized() && new TransferEvent().isEnabled();
    }
  }

  static void record(int rank, Transfer transfer) {
    TransferEvent event = new TransferEvent();
    event.sent = transfer.sent();
    event.rank = rank;
    event.peer = transfer.peer();
    event.transport = transfer.transport();
    event.stream = transfer.stream();
    event.bytes = transfer.bytes();
    event.outcome = transfer.outcome();
    event.latency = transfer.nanos();
    event.creditWait = Math.max(0, transfer.creditWaitNanos());
    event.commit();
  }
}
