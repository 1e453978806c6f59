package io.tensorrelay.benchmarks.soak;

import java.util.ArrayList;
import java.util.List;
import java.util.function.Predicate;

/// Chooses what each sender does next. Drills come in turn, so that a short run has them all.
final class Dealer {
  private static final int DRILLS_PER_ROUND = 2;
  private static final int PYTHON_ROUND = 128;

  /// Dropped handles cost full collections, so they have one in so many of their turns.
  private static final int DROP_SHARE = 8;

  private final Plan plan;
  private final Rota java = new Rota(_ -> true);
  private final Rota python = new Rota(drill -> drill.inPython);

  private static final class Rota {
    private final List<Drill> cycle = new ArrayList<>();
    private int turn;

    Rota(Predicate<Drill> known) {
      int drills = 0;
      for (int lap = 0; lap < DROP_SHARE; lap++) {
        for (Drill drill : Drill.values()) {
          boolean due =
              switch (drill) {
                case MIXED, RELAY_CLOSE -> false;
                case DROP_HANDLES -> lap == 0;
                default -> true;
              };
          if (due && known.test(drill)) {
            if (drills++ % DRILLS_PER_ROUND == 0) {
              cycle.add(Drill.MIXED);
            }
            cycle.add(drill);
          }
        }
      }
    }

    Drill next() {
      return cycle.get(turn++ % cycle.size());
    }
  }

  Dealer(Plan plan) {
    this.plan = plan;
  }

  Drill next(boolean inPython) {
    return (inPython ? python : java).next();
  }

  int size(Drill drill, boolean inPython) {
    return drill != Drill.MIXED
        ? drill.size
        : inPython ? Math.min(PYTHON_ROUND, plan.roundSize()) : plan.roundSize();
  }
}
