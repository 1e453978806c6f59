package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.service.CallResult;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Decides whether a call may end as it has, and keeps the clients' counts. Thread-safe.
final class Judge {
  /// In the run's folder, the calls that a handler must have had.
  static final String MUST_HAVE_RUN = "must-have-run";

  /// Those that none may have had.
  static final String REFUSED = "refused";

  /// A deadline travels in whole microseconds, and is kept by the server's clock too.
  private static final Duration CLOCK_SLACK = Duration.ofMillis(1);

  private final AtomicLongArray counts = new AtomicLongArray(Count.values().length);
  private final Set<String> doomed = ConcurrentHashMap.newKeySet();
  private final IdLog mustHaveRun;
  private final IdLog refused;

  Judge(Path folder) throws IOException {
    this.mustHaveRun = new IdLog(folder.resolve(MUST_HAVE_RUN));
    this.refused = new IdLog(folder.resolve(REFUSED));
  }

  /// From now on, calls on this server may be lost.
  void doom(String server) {
    doomed.add(server);
  }

  @SuppressWarnings("EnumOrdinal")
  void add(Count count, int more) {
    counts.addAndGet(count.ordinal(), more);
  }

  @SuppressWarnings("EnumOrdinal")
  String counts() {
    return Stream.of(Count.values())
        .map(count -> count.label() + "=" + counts.get(count.ordinal()))
        .collect(Collectors.joining(" "));
  }

  void onEnd(CallPlan call, CallResult result, int replies, boolean hungUp) {
    Script script = call.script();
    Count outcome = outcome(call, result, replies, hungUp);
    if (outcome == null || replies > call.expectedReplies()) {
      Finding.WRONG.say(
          "call "
              + script.id()
              + " ended as "
              + result
              + " after "
              + replies
              + " replies, and was "
              + call);
    } else {
      add(outcome, 1);
    }
    if (outcome == Count.REFUSED) {
      refused.add(script.id());
    } else if (outcome == Count.OK || outcome == Count.ABORTED || replies > 0) {
      mustHaveRun.add(script.id());
    }
    add(Count.REPLIES, replies);
    add(Count.PYTHON_CALLS, result.server().startsWith(Fleet.PYTHON_PREFIX) ? 1 : 0);
  }

  /// How it counts, or null if nothing that was injected explains it.
  private @Nullable Count outcome(CallPlan call, CallResult result, int replies, boolean hungUp) {
    Script script = call.script();
    Duration deadline = call.deadline();
    // A subscriber that has hung up is spared the replies that were still on their way.
    boolean whole =
        (hungUp || replies == call.expectedReplies())
            && result.trailers().equals(Map.of(SoakServer.TRAILER, Integer.toString(script.id())));
    return switch (result.status()) {
      case OK -> whole && script.ending() == Script.Ending.OK ? Count.OK : null;
      case ABORTED ->
          whole
                  && script.ending() == Script.Ending.FAIL
                  && result.description().equals(script.failure())
              ? Count.ABORTED
              : null;
      case CANCELLED -> hungUp ? Count.CANCELLED : null;
      case DEADLINE_EXCEEDED ->
          deadline != null && result.elapsed().plus(CLOCK_SLACK).compareTo(deadline) >= 0
              ? Count.DEADLINE_EXCEEDED
              : null;
      case RESOURCE_EXHAUSTED ->
          call.route() == SoakRoute.NARROW && replies == 0 ? Count.REFUSED : null;
      case UNAVAILABLE -> doomed.contains(result.server()) ? Count.LOST : null;
      default -> null;
    };
  }
}
