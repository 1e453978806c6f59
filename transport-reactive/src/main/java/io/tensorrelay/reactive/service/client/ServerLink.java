package io.tensorrelay.reactive.service.client;

import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.stream.CallStream;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.ServerState;
import io.tensorrelay.reactive.service.CallAttributes;
import org.jspecify.annotations.Nullable;

/// The link to one start of a server, and how many calls are open on it. For the loop.
final class ServerLink {
  private final Link link;
  private @Nullable ServerState state;
  private Object period = new Object();
  private int calls;
  private boolean retired;

  ServerLink(Link link) {
    this.link = link;
    link.streams()
        .acceptCalls(
            stream -> stream.cancel(new Reason(Reason.Kind.REJECTED, "a client takes no calls")));
  }

  String id() {
    return link.peer().identity().name();
  }

  String label() {
    return link.peer().label();
  }

  /// Null until the server has said.
  @Nullable ServerState state() {
    return state;
  }

  void onState(ServerState next) {
    if (state != next) {
      state = next;
      period = new Object();
    }
  }

  /// Stands for this server until its state changes, and so for as long as a refusal of its holds.
  Object period() {
    return period;
  }

  int calls() {
    return calls;
  }

  CallStream open(CallAttributes.Opening opening) {
    CallStream stream = link.streams().openCall(opening.write(), opening.single());
    calls++;
    stream.afterFinish(() -> {
      calls--;
      closeIfIdle();
    });
    return stream;
  }

  /// Closes it when its calls have ended.
  void retire() {
    retired = true;
    closeIfIdle();
  }

  private void closeIfIdle() {
    if (retired && calls == 0 && !link.isDown()) {
      link.beginClose(Cause.closed("the client has left " + label()), false);
    }
  }
}
