package io.tensorrelay.reactive.service.client;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.service.Health;
import java.net.InetSocketAddress;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;

/// A client's servers as they come and go, and whatever waits for one. For the loop.
final class ServerPool {
  /// After the first link, calls wait this long for the other first dials, or a burst would all go
  /// to one server.
  private static final long SETTLE_NS = 500_000_000;

  /// What waits for the pool to change.
  interface Waiter {
    /// Returns false if it has to wait on.
    boolean tryProceed();
  }

  private final Engine engine;
  private final Loop loop;
  private final Dialler dialler;
  private final Balancer balancer = new Balancer();
  private final Map<InetSocketAddress, Endpoint> byAddress = new LinkedHashMap<>();
  private final Set<Waiter> waiters = new LinkedHashSet<>();
  private final Timer addressTimer =
      Timer.of(() -> onResolved(new Resolver.Resolved(List.of(), List.of())));
  private final Timer settleTimer = Timer.of(this::settle);
  private final Disposable.Swap following = Disposables.swap();
  private List<Endpoint> endpoints = List.of();
  private List<InetSocketAddress> unknown = List.of();
  private long sequence;
  private boolean hasAddresses;
  private boolean settling;
  private boolean settled;
  private boolean changed;

  ServerPool(Engine engine, Dialler dialler) {
    this.engine = engine;
    this.loop = engine.loop();
    this.dialler = dialler;
  }

  void follow(Flux<Resolver.Resolved> addresses) {
    loop.schedule(addressTimer, Timer.nanos(engine.settings().timing().connect()));
    following.update(addresses.subscribe(resolved -> loop.execute(() -> onResolved(resolved))));
  }

  Memories memories() {
    return engine.memories();
  }

  /// A moment that is later than the start of every dial so far.
  long now() {
    return ++sequence;
  }

  /// The server for a call, or null.
  @Nullable ServerLink choose(@Nullable String affinity, Set<Object> refusals) {
    return settled ? balancer.choose(endpoints, affinity, refusals) : null;
  }

  /// Whether it knows how every server has been since this moment. If not, it finds out.
  boolean refresh(long since) {
    boolean known = hasAddresses;
    for (Endpoint endpoint : endpoints) {
      known &= endpoint.refresh(since);
    }
    return known && settled;
  }

  List<Health> health() {
    return Stream.concat(
            endpoints.stream().map(Endpoint::health),
            unknown.stream()
                .map(name -> new Health(Addresses.describe(name), "", "its name does not resolve")))
        .toList();
  }

  /// Tries `waiter` now, and again after every change until it proceeds.
  void await(Waiter waiter) {
    if (!waiter.tryProceed()) {
      waiters.add(waiter);
    }
  }

  void forget(Waiter waiter) {
    waiters.remove(waiter);
  }

  /// Stops dialling. Whatever still waits finds no server.
  void close() {
    following.dispose();
    hasAddresses = true;
    loop.cancel(addressTimer);
    update(List.of());
  }

  private void onResolved(Resolver.Resolved resolved) {
    if (!following.isDisposed()) {
      loop.cancel(addressTimer);
      hasAddresses = true;
      unknown = resolved.unknown();
      update(resolved.servers());
    }
  }

  private void update(List<InetSocketAddress> servers) {
    Set<InetSocketAddress> listed = Set.copyOf(servers);
    for (InetSocketAddress address : List.copyOf(byAddress.keySet())) {
      if (!listed.contains(address)) {
        requireNonNull(byAddress.remove(address)).remove();
      }
    }
    for (InetSocketAddress address : servers) {
      if (!byAddress.containsKey(address)) {
        Endpoint endpoint = new Endpoint(engine, dialler, address, this::now, this::onChange);
        byAddress.put(address, endpoint);
        endpoint.dial();
      }
    }
    endpoints = List.copyOf(byAddress.values());
    onChange();
  }

  /// As a command, since a link may be in the middle of a frame.
  private void onChange() {
    if (!changed) {
      changed = true;
      loop.execute(this::wakeWaiters);
    }
  }

  private void wakeWaiters() {
    changed = false;
    if (!settled && hasAddresses) {
      settled = endpoints.stream().allMatch(endpoint -> endpoint.refresh(0));
      if (!settling && endpoints.stream().anyMatch(endpoint -> endpoint.ready() != null)) {
        settling = true;
        loop.schedule(settleTimer, SETTLE_NS);
      }
    }
    for (Waiter waiter : List.copyOf(waiters)) {
      if (waiters.remove(waiter)) {
        await(waiter);
      }
    }
  }

  private void settle() {
    settled = true;
    wakeWaiters();
  }
}
