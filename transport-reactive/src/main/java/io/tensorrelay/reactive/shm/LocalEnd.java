package io.tensorrelay.reactive.shm;

import io.tensorrelay.reactive.wire.Doorbell;
import io.tensorrelay.tensor.Region;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/// One side of a link whose two loops are turned by one driver, and so need no waking.
public final class LocalEnd implements Doorbell {
  private final Lane lane = Lane.inProcess();
  private final Map<Long, Region> lent = new ConcurrentHashMap<>();

  private LocalEnd other = this;
  private boolean outputEnded;

  private LocalEnd() {}

  /// The one side of a rank's link to itself.
  public static LocalEnd loopback() {
    return new LocalEnd();
  }

  /// One side of a link between two ranks.
  public static LocalEnd ofPair() {
    LocalEnd end = new LocalEnd();
    end.other = new LocalEnd();
    end.other.other = end;
    return end;
  }

  public LocalEnd other() {
    return other;
  }

  /// Where this side writes.
  public Lane lane() {
    return lane;
  }

  /// The regions that this side lends, by key.
  public Map<Long, Region> lent() {
    return lent;
  }

  public RingPipe newPipe() {
    return new RingPipe(lane, other.lane, this);
  }

  @Override
  public void ring() {}

  @Override
  public boolean hasEnded() {
    return other.outputEnded;
  }

  @Override
  public void endOutput(boolean drain) {
    outputEnded = true;
  }

  @Override
  public void close() {}
}
