package io.tensorrelay.reactive.weights;

import java.net.URI;
import org.jspecify.annotations.Nullable;

/// The state that a failed push left a server in.
///
/// A server may confirm a bucket before its GPU has received it, so the count is no place to resume
/// from.
///
/// @param buckets how many it confirmed
/// @param answering false if a request to it got no reply: it has died, or waits in a broadcast,
///   and `state` is the last that is known
/// @param problem its first request that failed, and how
public record ServerReport(
    URI server, State state, int buckets, boolean answering, @Nullable String problem) {
  /// In the order in which a server passes through them.
  public enum State {
    UNCHANGED("not paused by this push, with the weights that it had"),
    MAYBE_PAUSED("perhaps paused, with the weights that it had"),
    PAUSED("paused, with the weights that it had"),
    /// It may hold old and new weights, and must not be resumed.
    PARTLY_UPDATED("paused, with an incomplete update: do not resume it"),
    /// It has all the new weights, and has not confirmed that it generates again.
    UPDATED("updated, but not known to be resumed"),
    RESUMED("updated and resumed");

    private final String text;

    State(String text) {
      this.text = text;
    }
  }

  @Override
  public String toString() {
    return server
        + (answering ? " is " : " does not answer, and was last ")
        + state.text
        + (state == State.PARTLY_UPDATED ? " (buckets confirmed: " + buckets + ")" : "")
        + (problem == null ? "" : "; " + problem);
  }
}
