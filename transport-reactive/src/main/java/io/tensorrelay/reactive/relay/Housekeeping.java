package io.tensorrelay.reactive.relay;

import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.transfer.Host;

/// What a relay looks after once a second: idle memory, and signals that a scheduler has dropped.
public final class Housekeeping extends Timer {
  private static final long PERIOD_NS = 1_000_000_000;

  private final Host host;

  private Housekeeping(Host host) {
    this.host = host;
  }

  public static void start(Host host) {
    host.loop().execute(new Housekeeping(host)::onDeadline);
  }

  @Override
  protected void onDeadline() {
    host.loop().schedule(this, PERIOD_NS);
    host.memories().tick();
    if (host.settings().callbacks() instanceof Callbacks callbacks) {
      callbacks.rescue(host.workers());
    }
  }
}
