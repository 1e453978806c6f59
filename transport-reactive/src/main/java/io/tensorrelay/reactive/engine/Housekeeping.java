package io.tensorrelay.reactive.engine;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;

/// Runs a chore on a loop once a second, for what no event prompts, such as shrinking idle pools.
public final class Housekeeping extends Timer {
  private static final long PERIOD_NS = 1_000_000_000;

  private final Loop loop;
  private final Runnable chore;

  private Housekeeping(Loop loop, Runnable chore) {
    this.loop = loop;
    this.chore = chore;
  }

  public static void start(Loop loop, Runnable chore) {
    loop.execute(new Housekeeping(loop, chore)::onDeadline);
  }

  @Override
  protected void onDeadline() {
    loop.schedule(this, PERIOD_NS);
    chore.run();
  }
}
