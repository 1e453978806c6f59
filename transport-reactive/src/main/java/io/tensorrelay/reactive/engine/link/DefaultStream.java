package io.tensorrelay.reactive.engine.link;

import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.receive.RetryWindow;
import io.tensorrelay.reactive.engine.send.Keys;

/// What of a peer's default stream can outlive a link: the messages that have arrived, their
/// subscriber, and both sides' memory of keys. For the loop.
public record DefaultStream(Inbox inbox, Keys sent, RetryWindow received) {
  /// Gets ready for another link, which is `resumed` if it leads to the same process.
  public void onNewLink(boolean resumed) {
    received.onNewLink(resumed);
    if (!resumed) {
      sent.onPeerRestarted();
    }
  }
}
