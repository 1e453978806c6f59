package io.tensorrelay.reactive.engine.shm;

import io.tensorrelay.reactive.engine.wire.Doorbell;
import io.tensorrelay.tensor.Region;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/// One side of a link whose two loops are turned by one driver.
public final class LocalEnd implements Doorbell {
  private final Lane lane = Lane.inProcess();
  private final Map<Long, Region> exposed = new ConcurrentHashMap<>();

  private LocalEnd other = this;
  private Runnable onInput = () -> {};
  private boolean outputEnded;

  private LocalEnd() {}

  /// The one side of a link to itself.
  public static LocalEnd loopback() {
    return new LocalEnd();
  }

  /// One side of a link between two peers.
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

  /// The regions that this side exposes, by key.
  public Map<Long, Region> exposed() {
    return exposed;
  }

  public RingPipe newPipe() {
    return new RingPipe(lane, other.lane, this);
  }

  @Override
  public void ring() {
    other.onInput.run();
  }

  @Override
  public void onInput(Runnable action) {
    onInput = action;
  }

  @Override
  public boolean hasEnded() {
    return other.outputEnded;
  }

  @Override
  public void endOutput(boolean drain) {
    outputEnded = true;
    ring();
  }

  @Override
  public void close() {}
}
