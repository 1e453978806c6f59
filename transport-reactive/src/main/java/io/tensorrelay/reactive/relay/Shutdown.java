package io.tensorrelay.reactive.relay;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.wire.Cause;
import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Closes a relay: it drains the links, says goodbye, waits briefly for the peers to let go, and
/// frees the rest.
final class Shutdown {
  private static final Logger LOG = Loggers.getLogger(Shutdown.class);
  private static final long HAND_OVER_POLL_NS = 1_000_000;
  private static final long LET_GO_NS = 2_000_000_000;

  private final Host host;
  private final Neighbours neighbours;
  private final Mono<Void> teardown;
  private final Cause cause;
  private final Sinks.Empty<Void> closed = Sinks.empty();
  private final Timer drainTimer = Timer.of(this::onDeadline);
  private final Timer handOverTimer = Timer.of(this::finish);
  private final Timer letGoTimer = Timer.of(this::giveUp);
  private @Nullable Mono<Void> leave;
  private volatile boolean requested;
  private boolean ended;

  private boolean begun;
  private long deadlineNs;
  private boolean overdue;
  private boolean finished;

  /// Makes a shutdown that ends by subscribing to `teardown`, on the loop.
  Shutdown(Host host, Neighbours neighbours, Mono<Void> teardown) {
    this.host = host;
    this.neighbours = neighbours;
    this.teardown = teardown;
    this.cause = Cause.closed("the relay of rank " + host.rank() + " is closed");
  }

  /// See [ReactiveRelay#lingerAfter].
  void lingerAfter(Mono<Void> leaving) {
    leave = leaving;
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
    host.loop().execute(() -> begin(delayNs));
    return closed.asMono();
  }

  private void begin(long delayNs) {
    Loop loop = host.loop();
    if (!finished && (!begun || loop.nowNs() + delayNs - deadlineNs < 0)) {
      deadlineNs = loop.nowNs() + delayNs;
      loop.schedule(drainTimer, delayNs);
    }
    if (begun) {
      return;
    }
    begun = true;
    List<Link> links = neighbours.links();
    // A `send` that is still running may be fed by what this relay receives.
    boolean sending = links.stream().anyMatch(link -> link.sender().hasFeeders());
    links.forEach(link -> link.beginClose(cause, sending));
    var _ =
        Mono.when(links.stream().map(Link::wentDown).toList())
            .subscribe(null, null, () -> loop.schedule(letGoTimer, LET_GO_NS));
    var _ = allEnded().subscribe(null, null, this::onEnded);
  }

  private Mono<Void> allEnded() {
    return Mono.when(neighbours.links().stream().map(Link::ended).toList());
  }

  private void onEnded() {
    ended = true;
    host.loop().schedule(handOverTimer, 0);
  }

  private void onDeadline() {
    overdue = true;
    closeLinks();
  }

  private void closeLinks() {
    neighbours.links().forEach(link -> link.closeNow(cause));
  }

  private void giveUp() {
    LOG.warn(
        "Rank {} is closing although a peer or the GPU has not let go. The memory in question is freed when they have.",
        host.rank());
    finish();
  }

  private void finish() {
    host.loop().cancel(letGoTimer);
    if (!finished && !overdue && !host.handingOver().isEmpty()) {
      // Their senders have been told that these arrived.
      host.loop().schedule(handOverTimer, HAND_OVER_POLL_NS);
    } else if (!finished) {
      finished = true;
      host.loop().cancel(drainTimer);
      closeLinks();
      Mono<Void> ending =
          ended || leave == null
              ? teardown
              : leave.doOnTerminate(closed::tryEmitEmpty).then(allEnded()).then(teardown);
      var _ = ending.subscribe(null, closed::tryEmitError, closed::tryEmitEmpty);
    }
  }
}
