package io.tensorrelay.reactive.engine.transfer;

/// What a sender or a receiver tells its link. For the loop.
public interface LinkEvents {
  /// There is something for the link's next poll.
  void onWork();

  /// Its code has thrown outside of that poll.
  void onThrown(Throwable thrown);
}
