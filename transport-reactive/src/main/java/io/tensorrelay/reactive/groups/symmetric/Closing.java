package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.Relay;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Deadlines;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.groups.Exchange;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.spi.Signaller;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.Logger;
import reactor.util.Loggers;
import reactor.util.retry.Retry;

/// Closes a symmetric memory: it drains, lets go of the peers' memory, and frees its own once they
/// have done the same. Thread-safe.
final class Closing {
  private static final Logger LOG = Loggers.getLogger(Closing.class);
  private static final Duration PEER_GRACE = Duration.ofSeconds(3);

  private final GroupResources resources;
  private final String topic;
  private final List<SymmetricAllocation> allocations;
  private final Dispatcher dispatcher;
  private final Signaller signaller;
  private final Disposable.Composite ties = Disposables.composite();
  private final AtomicBoolean begun = new AtomicBoolean();
  private final CompletableFuture<Void> freed = new CompletableFuture<>();

  /// Keeps the group from counting as lost while the memory is in use.
  private final AtomicReference<@Nullable ReactiveGroup> group;

  private volatile boolean addressTaken;

  Closing(
      ReactiveGroup group,
      String topic,
      List<SymmetricAllocation> allocations,
      Dispatcher dispatcher,
      Signaller signaller) {
    this.group = new AtomicReference<>(group);
    this.resources = group.resources();
    this.topic = topic;
    this.allocations = allocations;
    this.dispatcher = dispatcher;
    this.signaller = signaller;
  }

  /// Ends this hold on the group once the memory is freed.
  void tie(Disposable hold) {
    ties.add(hold);
  }

  /// Says that kernels may use the memory with no handle, so losing the handles frees nothing.
  void markAddressTaken() {
    addressTaken = true;
  }

  /// The application has lost the memory's handle. Once its views have gone too, the memory closes
  /// if it may do so `alone`, and otherwise with its group.
  void onLost(boolean alone) {
    if (hasBegun()) {
      return;
    }
    LOG.warn(
        "A symmetric memory was never closed. {}",
        addressTaken
            ? "Its addresses were taken, so it stays until its group is closed."
            : "It is reclaimed once no view of it is left.");
    if (!addressTaken) {
      var _ =
          CompletableFuture.allOf(
                  allocations.stream()
                      .map(SymmetricAllocation::disown)
                      .toArray(CompletableFuture<?>[]::new))
              .thenRun(() -> {
                if (alone) {
                  var _ = start(ChronoUnit.FOREVER.getDuration());
                }
                var _ = dispatcher.idle().thenRun(() -> group.set(null));
              });
    }
  }

  boolean hasBegun() {
    return begun.get();
  }

  Mono<Void> start(Duration deadline) {
    dispatcher.later(() -> dispatcher.close(Math.max(0, Timer.nanos(deadline))));
    if (begun.compareAndSet(false, true)) {
      var _ = dispatcher.drained().thenRunAsync(this::finish, Workers.THREADS);
    }
    Duration limit =
        Duration.ofNanos(Math.max(0, Timer.nanos(deadline)))
            .plus(resources.settings().timing().connect());
    return Mono.fromFuture(freed, true)
        .transform(
            Deadlines.within(
                limit,
                () ->
                    new RelayTimeoutException(
                        "symmetric memory stays allocated until every rank has closed it, and its streams and views are idle",
                        Arrival.NO)));
  }

  void startAndWait(Duration deadline) {
    Mono<Void> closed = start(deadline);
    if (!Schedulers.isInNonBlockingThread()) {
      var _ =
          closed
              .timeout(deadline.plus(PEER_GRACE))
              .doOnError(_ ->
                  LOG.warn("Symmetric memory stays allocated until every rank has let go of it"))
              .onErrorComplete()
              .block();
    }
  }

  private void finish() {
    try {
      release(resources, topic, allocations, signaller::close);
      freed.complete(null);
    } catch (RuntimeException | Error e) {
      freed.completeExceptionally(e);
    } finally {
      group.set(null);
      ties.dispose();
    }
  }

  /// Frees allocations that no operation uses, after `first`. Blocks for as long as a peer maps
  /// them.
  static void release(
      GroupResources resources,
      String topic,
      List<SymmetricAllocation> allocations,
      Runnable first) {
    var _ = Mono.when(allocations.stream().map(SymmetricAllocation::revoke).toList()).block();
    Loop.guarded(first);
    allocations.forEach(allocation -> Loop.guarded(allocation.segment()::unmap));
    Relay relay = resources.relay();
    boolean together =
        Boolean.TRUE.equals(
            Flux.range(0, relay.worldSize())
                .filter(peer -> peer != relay.rank())
                .flatMap(
                    peer -> awaitLettingGo(resources, peer, topic + "/closed"), relay.worldSize())
                .reduce(true, Boolean::logicalAnd)
                .block());
    allocations.forEach(allocation -> allocation.segment().free(together));
  }

  /// Emits true if the peer says so, or false once it has exited or left. Silence proves nothing.
  private static Mono<Boolean> awaitLettingGo(GroupResources resources, int peer, String topic) {
    Relay relay = resources.relay();
    Mono<Void> linkEnded = resources.linkEnded(peer);
    return Exchange.among(relay, List.of(relay.rank(), peer), topic, "")
        .thenReturn(true)
        .retryWhen(Retry.indefinitely().filter(RelayTimeoutException.class::isInstance))
        .onErrorResume(_ -> linkEnded.thenReturn(false));
  }
}
