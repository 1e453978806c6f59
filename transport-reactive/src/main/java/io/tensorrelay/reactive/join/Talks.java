package io.tensorrelay.reactive.join;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.wire.Limits;
import java.io.IOException;
import java.nio.file.FileSystemException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Semaphore;
import reactor.core.publisher.Mono;

/// The steps of a handshake after HELLO. In each, both sides say something and hear the other.
final class Talks {
  /// A step that did not work on one side or both. Both sides get the same one.
  static final class Unavailable extends Exception {
    private static final long serialVersionUID = 1L;

    Unavailable(String problem) {
      super(problem);
    }
  }

  /// This side's part of a step, which gives the fields to say.
  interface Step {
    Map<String, String> run() throws IOException;
  }

  private static final String PROBLEM = "problem";

  private final Greeting greeting;
  private final Attempt attempt;
  private final Semaphore pairing;
  private final ArrayDeque<Runnable> undo = new ArrayDeque<>();

  Talks(Greeting greeting, Attempt attempt, Semaphore pairing) {
    this.pairing = pairing;
    this.greeting = greeting;
    this.attempt = attempt;
  }

  /// Runs `step`, tells the peer how it went, and returns what the peer's gave. Blocks.
  Fields exchange(Step step) throws Unavailable {
    Map<String, String> own;
    try {
      own = step.run();
    } catch (IOException | NativeFailureException | RejectedException e) {
      own =
          Map.of(
              PROBLEM,
              Limits.printable(
                  e instanceof FileSystemException
                      ? e.toString()
                      : String.valueOf(e.getMessage())));
    }
    greeting.conversation().say(own);
    Fields theirs =
        new Fields(await(greeting.conversation().hear(), "has not finished the handshake"));
    TreeMap<Integer, String> problems = new TreeMap<>();
    if (own.containsKey(PROBLEM)) {
      problems.put(greeting.own().rank(), own.get(PROBLEM));
    }
    if (theirs.values().containsKey(PROBLEM)) {
      problems.put(greeting.peer().rank(), theirs.text(PROBLEM));
    }
    if (!problems.isEmpty()) {
      throw new Unavailable(
          "on rank " + problems.firstKey() + ", " + problems.firstEntry().getValue());
    }
    return theirs;
  }

  /// A step that has nothing to say but whether it worked.
  void confirm(Step step) throws Unavailable {
    var _ = exchange(step);
  }

  /// As [#confirm], while neither rank runs such a step with any other.
  ///
  /// The lower rank's turn is always taken first, so no two pairs can wait for each other.
  void confirmAlone(Step step) throws Unavailable {
    boolean first = greeting.own().rank() <= greeting.peer().rank();
    if (!first) {
      confirm(Map::of);
    }
    while (!pairing.tryAcquire()) {
      var _ = await(Mono.delay(Duration.ofMillis(2)), "has not had its turn");
    }
    try {
      if (first) {
        confirm(Map::of);
      }
      confirm(Map::of);
      confirm(step);
    } finally {
      pairing.release();
    }
  }

  <T> T await(Mono<T> step, String peerHasNot) {
    return attempt.await(step, () -> "rank " + greeting.peer().rank() + " " + peerHasNot);
  }

  /// Notes how to free something, in case it never becomes part of a link.
  void onFailure(Runnable free) {
    undo.push(free);
  }

  /// The point to which [#undoTo] can go back.
  int mark() {
    return undo.size();
  }

  void undoTo(int mark) {
    while (undo.size() > mark) {
      Loop.guarded(undo.pop());
    }
  }
}
