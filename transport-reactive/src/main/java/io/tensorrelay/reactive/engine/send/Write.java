package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.tensor.Span;

/// The copy of one put into a grant. It runs in the sender's context, where it does not have to
/// wait for a turn on the GPU, or take one from the application. For the loop.
final class Write {
  private final Copier copier;
  private final Stock.Grant grant;
  private final Span source;
  private boolean running;

  Write(Copier copier, Stock.Grant grant, Span source) {
    this.copier = copier;
    this.grant = grant;
    this.source = source;
  }

  Stock.Grant grant() {
    return grant;
  }

  boolean isRunning() {
    return running;
  }

  void start(CopyListener listener) {
    running = true;
    copier.copy(
        grant.memory().slice(0, source.bytes()),
        source,
        CopyListener.before(
            listener,
            failure -> {
              running = false;
              grant.letGo().run();
              listener.onCopied(failure);
            }));
  }
}
