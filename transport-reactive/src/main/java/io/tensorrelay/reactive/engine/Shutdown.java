package io.tensorrelay.reactive.engine;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.link.Links;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.receive.Landing;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Reason;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Closes an engine: it drains the links, says goodbye, waits briefly for the peers to let go, and
/// frees the rest.
final class Shutdown {
  private static final Logger LOG = Loggers.getLogger(Shutdown.class);
  private static final long LET_GO_NS = 2_000_000_000;

  private final Loop loop;
  private final Identity self;
  private final Links links;
  private final Landing landing;
  private final List<Inbox> defaultInboxes;
  private final Mono<Void> teardown;
  private final Cause cause;
  private final Sinks.Empty<Void> closed = Sinks.empty();
  private final Timer drainTimer = Timer.of(this::onDeadline);
  private final Timer finishTimer = Timer.of(this::finish);
  private final Timer letGoTimer = Timer.of(this::giveUp);
  private @Nullable Mono<Void> leave;
  private volatile boolean requested;
  private boolean ended;

  private boolean begun;
  private boolean overdue;
  private long deadlineNs;
  private boolean finished;

  /// Makes a shutdown that ends by subscribing to `teardown`, on the loop.
  Shutdown(
      Loop loop,
      Identity self,
      Links links,
      Landing landing,
      List<Inbox> defaultInboxes,
      Mono<Void> teardown) {
    this.loop = loop;
    this.self = self;
    this.links = links;
    this.landing = landing;
    this.defaultInboxes = defaultInboxes;
    this.teardown = teardown;
    this.cause = Cause.closed("the relay of " + self.label() + " is closed");
  }

  /// See `Engine.lingerAfter`.
  void lingerAfter(Mono<Void> leaving) {
    leave = leaving;
  }

  Mono<Void> closed() {
    return closed.asMono();
  }

  boolean isRequested() {
    return requested;
  }

  void checkOpen() {
    if (requested) {
      throw cause.toError(Arrival.NO);
    }
  }

  /// Starts closing, or brings the deadline forward. Callable from any thread.
  Mono<Void> start(Duration deadline) {
    requested = true;
    long delayNs = Math.max(0, Timer.nanos(deadline));
    loop.execute(() -> begin(delayNs));
    return closed.asMono();
  }

  private void begin(long delayNs) {
    if (!finished && (!begun || loop.nowNs() + delayNs - deadlineNs < 0)) {
      deadlineNs = loop.nowNs() + delayNs;
      loop.schedule(drainTimer, delayNs);
    }
    if (begun) {
      return;
    }
    begun = true;
    List<Link> open = links.all();
    // A `send` that is still running may be fed by what this engine receives.
    boolean sending = open.stream().anyMatch(link -> link.sender().hasFeeders());
    open.forEach(link -> link.beginClose(cause, sending));
    var _ =
        Mono.when(open.stream().map(Link::wentDown).toList())
            .subscribe(null, null, () -> loop.schedule(letGoTimer, LET_GO_NS));
    var _ = allEnded().subscribe(null, null, this::onEnded);
  }

  private Mono<Void> allEnded() {
    return Mono.when(links.all().stream().map(Link::ended).toList());
  }

  private void onEnded() {
    ended = true;
    loop.cancel(letGoTimer);
    landing.onHandedOver(() -> loop.execute(this::finishIfHandedOver));
    finishIfHandedOver();
  }

  /// What a sender was told has arrived must not be cut off by the exit that follows a close.
  private void finishIfHandedOver() {
    if (ended && !finished && (overdue || !landing.isHandingOver())) {
      loop.schedule(finishTimer, 0);
    }
  }

  private void onDeadline() {
    overdue = true;
    closeLinks();
    finishIfHandedOver();
  }

  private void closeLinks() {
    links.all().forEach(link -> link.closeNow(cause));
    for (Inbox inbox : defaultInboxes) {
      inbox.end(null);
      inbox.discard(Reason.cancelled("the relay has closed"), cause);
    }
  }

  private void giveUp() {
    LOG.warn(
        "{} is closing although a peer or the GPU has not let go. The memory in question is freed when they have.",
        self.label());
    finish();
  }

  private void finish() {
    loop.cancel(letGoTimer);
    if (!finished) {
      finished = true;
      loop.cancel(drainTimer);
      closeLinks();
      Mono<Void> ending =
          ended || leave == null
              ? teardown
              : leave.doOnTerminate(closed::tryEmitEmpty).then(allEnded()).then(teardown);
      var _ = ending.subscribe(null, closed::tryEmitError, closed::tryEmitEmpty);
    }
  }
}
