package io.tensorrelay.reactive.engine.link;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import java.time.Duration;
import java.util.function.Consumer;
import java.util.function.LongSupplier;

/// Pings a peer, and notices when nothing comes from it. For the loop.
///
/// It counts beats and not time, so that a pause of this process does not count against the peer.
final class Heartbeat extends Timer {
  /// The size of a PING frame.
  static final int PING_BYTES = Integer.BYTES + 1;

  private static final int BEATS = 5;

  private final Loop loop;
  private final FrameWriter out;
  private final Consumer<String> onSilence;
  private final long timeoutNs;
  private final LongSupplier bytesHeard;
  private long bytesAtLastBeat;
  private int silentBeats;

  Heartbeat(
      Loop loop,
      FrameWriter out,
      Duration timeout,
      LongSupplier bytesHeard,
      Consumer<String> onSilence) {
    this.loop = loop;
    this.out = out;
    this.bytesHeard = bytesHeard;
    this.onSilence = onSilence;
    this.timeoutNs = Timer.nanos(timeout);
  }

  void scheduleBeat() {
    loop.schedule(this, timeoutNs / BEATS);
  }

  @Override
  protected void onDeadline() {
    silentBeats = bytesHeard.getAsLong() > bytesAtLastBeat ? 0 : silentBeats + 1;
    bytesAtLastBeat = bytesHeard.getAsLong();
    if (silentBeats >= BEATS) {
      onSilence.accept("it has been silent for " + Timer.describe(timeoutNs));
    } else {
      out.begin(FrameType.PING).end();
      scheduleBeat();
    }
  }
}
