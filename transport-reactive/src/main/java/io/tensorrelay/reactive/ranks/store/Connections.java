package io.tensorrelay.reactive.ranks.store;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Timeouts;
import io.tensorrelay.reactive.engine.loop.Deadlines;
import io.tensorrelay.reactive.engine.net.Addresses;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import reactor.core.publisher.Mono;
import reactor.util.retry.Retry;

/// A client's sockets: one that all prompt requests share, and one for each wait.
final class Connections {
  private static final int MAX_IDLE = 4;

  private final ClientSocket shared;
  private final InetSocketAddress remote;
  private final InetAddress local;
  private final String server;
  private final Duration timeout;

  // Guarded by the monitor.
  private final Set<ClientSocket> waiting = new HashSet<>();
  private final Deque<ClientSocket> idle = new ArrayDeque<>();
  private boolean closed;

  private Connections(ClientSocket shared, String server, Duration timeout) {
    this.shared = shared;
    this.remote = shared.remoteAddress();
    this.local = shared.localAddress().getAddress();
    this.server = server;
    this.timeout = timeout;
  }

  static Mono<Connections> open(InetSocketAddress address, Duration timeout) {
    return Mono.defer(() -> {
      String server = Addresses.describe(address);
      AtomicReference<String> lastError = new AtomicReference<>("no answer");
      return Addresses.resolve(address)
          .flatMap(candidates -> firstThatAnswers(candidates, server))
          .map(socket -> new Connections(socket, server, timeout))
          .doOnError(error -> lastError.set(Addresses.describe(error)))
          .retryWhen(
              Retry.backoff(Long.MAX_VALUE, Duration.ofMillis(10))
                  .maxBackoff(Duration.ofMillis(250)))
          .take(Timeouts.capped(timeout))
          .switchIfEmpty(
              Mono.error(
                  () -> timedOut(timeout, "a store at " + server + " (" + lastError.get() + ")")))
          .doOnDiscard(Connections.class, Connections::close)
          .doOnDiscard(ClientSocket.class, ClientSocket::close);
    });
  }

  private static Mono<ClientSocket> firstThatAnswers(
      List<InetSocketAddress> candidates, String server) {
    Mono<ClientSocket> first = ClientSocket.open(candidates.getFirst(), server);
    return candidates.size() == 1
        ? first
        : first.onErrorResume(
            _ -> firstThatAnswers(candidates.subList(1, candidates.size()), server));
  }

  InetAddress localAddress() {
    return local;
  }

  <T> Mono<T> ask(Request request, Supplier<Reply<T>> reply) {
    return within(shared.ask(request, reply), timeout, () -> "an answer from");
  }

  Mono<Void> tell(Request request) {
    return within(shared.sendAndConfirm(request), timeout, () -> "an answer from").then();
  }

  /// Emits once the keys exist. Hanging up is what cancels the wait on the server.
  Mono<Boolean> await(List<byte[]> keys) {
    return shared
        .ask(Request.of(Opcode.CHECK, keys), Reply::isZero)
        .flatMap(present -> present ? Mono.just(true) : awaitOnOwnSocket(keys));
  }

  private Mono<Boolean> awaitOnOwnSocket(List<byte[]> keys) {
    return Mono.usingWhen(
            Mono.defer(this::borrow),
            socket -> socket.ask(Request.of(Opcode.WAIT, keys), Reply::isZero),
            socket -> Mono.fromRunnable(() -> giveBack(socket, true)),
            (socket, _) -> Mono.fromRunnable(() -> giveBack(socket, false)),
            socket -> Mono.fromRunnable(() -> giveBack(socket, false)))
        .doOnDiscard(ClientSocket.class, socket -> giveBack(socket, false));
  }

  private synchronized Mono<ClientSocket> borrow() {
    ClientSocket socket = idle.poll();
    if (socket != null) {
      return Mono.just(track(socket));
    }
    return ClientSocket.open(remote, server)
        .onErrorMap(
            error -> !(error instanceof RelayException),
            error ->
                new PeerLostException(
                    "lost the store at " + server + ": " + Addresses.describe(error),
                    PeerLostException.STORE,
                    Arrival.NO))
        .map(this::track);
  }

  private synchronized ClientSocket track(ClientSocket socket) {
    if (closed) {
      socket.close();
    } else {
      waiting.add(socket);
    }
    return socket;
  }

  private synchronized void giveBack(ClientSocket socket, boolean reusable) {
    if (waiting.remove(socket) && reusable && idle.size() < MAX_IDLE) {
      idle.push(socket);
    } else {
      socket.close();
    }
  }

  /// Gives a deadline to a source that emits a value unless it fails.
  <T> Mono<T> within(Mono<T> source, Duration deadline, Supplier<String> awaited) {
    return source.transform(
        Deadlines.within(
            deadline, () -> timedOut(deadline, awaited.get() + " the store at " + server)));
  }

  private static RelayTimeoutException timedOut(Duration deadline, String awaited) {
    return new RelayTimeoutException(
        "timed out after " + deadline.toMillis() + " ms waiting for " + awaited, Arrival.NO);
  }

  synchronized void close() {
    closed = true;
    shared.close();
    waiting.forEach(ClientSocket::close);
    waiting.clear();
    idle.forEach(ClientSocket::close);
    idle.clear();
  }
}
