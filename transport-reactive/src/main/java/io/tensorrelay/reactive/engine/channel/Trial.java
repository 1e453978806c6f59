package io.tensorrelay.reactive.engine.channel;

import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Peer;
import java.io.IOException;
import java.util.Map;
import reactor.core.publisher.Mono;

/// A provider's dialogue with its counterpart. In each step, both sides say something and hear the
/// other. Its methods block.
public interface Trial {
  /// A step did not work on one side or both. Both sides get the same one.
  final class Unavailable extends Exception {
    private static final long serialVersionUID = 1L;

    public Unavailable(String problem) {
      super(problem);
    }
  }

  /// This side's part of a step, which gives the fields to say.
  interface Step {
    Map<String, String> run() throws IOException;
  }

  /// Several steps.
  interface Part<T> {
    T run() throws Unavailable;
  }

  Identity self();

  Peer peer();

  boolean isSameProcess();

  /// The link's connection.
  SocketPipe socket();

  /// Runs `step`, tells the peer how it went, and returns what the peer's gave.
  Fields exchange(Step step) throws Unavailable;

  /// A step that has nothing to say but whether it worked.
  default void confirm(Step step) throws Unavailable {
    var _ = exchange(step);
  }

  /// As [#confirm], while neither side runs such a step with any other peer.
  void confirmAlone(Step step) throws Unavailable;

  /// Waits within the deadline of connecting. `peerHasNot` goes into the error.
  <T> T await(Mono<T> step, String peerHasNot);

  /// Notes how to free something, in case it never becomes part of a link.
  void onFailure(Runnable free);

  /// Runs a part, and frees what that made if it does not work.
  <T> T attempt(Part<T> part) throws Unavailable;

  /// Moves the link's frames from the socket to lanes in shared memory.
  void shareLanes() throws Unavailable;

  /// The same with lanes that the provider has made.
  void useLanes(Lane out, Lane in);
}
