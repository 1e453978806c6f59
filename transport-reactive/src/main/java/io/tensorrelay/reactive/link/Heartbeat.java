package io.tensorrelay.reactive.link;

import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.FrameType;
import java.util.function.Consumer;

/// Pings a peer, and notices when nothing comes from it. For the loop.
///
/// It counts beats and not time, so that a pause of this process does not count against the peer.
final class Heartbeat extends Timer {
  /// The size of a PING frame.
  static final int PING_BYTES = Integer.BYTES + 1;

  private static final int BEATS = 5;

  private final Wiring wiring;
  private final Consumer<String> onSilence;
  private final long timeoutNs;
  private long bytesHeard;
  private long bytesAtLastBeat;
  private int silentBeats;

  Heartbeat(Wiring wiring, Consumer<String> onSilence) {
    this.wiring = wiring;
    this.onSilence = onSilence;
    this.timeoutNs = Timer.nanos(wiring.host().settings().timing().peer());
  }

  void scheduleBeat() {
    wiring.loop().schedule(this, timeoutNs / BEATS);
  }

  void onHeard(int bytes) {
    bytesHeard += bytes;
  }

  long bytesHeard() {
    return bytesHeard;
  }

  @Override
  protected void onDeadline() {
    silentBeats = bytesHeard > bytesAtLastBeat ? 0 : silentBeats + 1;
    bytesAtLastBeat = bytesHeard;
    if (silentBeats >= BEATS) {
      onSilence.accept("it has been silent for " + Timer.describe(timeoutNs));
    } else {
      wiring.out().begin(FrameType.PING).end();
      scheduleBeat();
    }
  }
}
