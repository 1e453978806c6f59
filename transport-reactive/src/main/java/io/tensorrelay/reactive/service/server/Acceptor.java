package io.tensorrelay.reactive.service.server;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.reactive.engine.Node;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.handshake.Conversation;
import io.tensorrelay.reactive.engine.handshake.Declined;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.reactive.engine.net.SocketPipe;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.service.Side;
import io.tensorrelay.service.TensorServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import reactor.core.publisher.Mono;
import reactor.netty.DisposableServer;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Listens on a server's port, and turns the clients that dial it into links.
public final class Acceptor {
  private static final Logger LOG = Loggers.getLogger(TensorServer.class);
  private static final int MAX_UNLINKED = 2048;

  private final Node node;
  private final ReactiveServer server;
  private final Loop loop;
  private final long helloNs;
  private final AtomicInteger unlinked = new AtomicInteger();
  private volatile String lastWarning = "";

  private Acceptor(Node node, ReactiveServer server) {
    this.node = node;
    this.server = server;
    this.loop = node.engine().loop();
    this.helloNs = Timer.nanos(node.engine().settings().timing().connect());
  }

  /// On subscription, starts a server.
  public static Mono<TensorServer> listen(ServerSettings settings, boolean ready) {
    RelaySettings common = settings.common();
    return Attempt.run(
        Side.SERVER.identity(common.identity().engineId()).label(),
        common.timing().operation(),
        attempt -> start(settings, ready, attempt),
        server -> server.drain(Duration.ZERO).subscribe());
  }

  private static TensorServer start(ServerSettings settings, boolean ready, Attempt attempt) {
    InetSocketAddress address = toBind(settings, attempt);
    Node node = Side.SERVER.startNode(settings.common());
    ReactiveServer server = new ReactiveServer(settings, node.engine(), ready, true);
    try {
      new Acceptor(node, server).bind(address, settings.clientCertificates(), attempt);
      if (settings.drainOnShutdown()) {
        drainOnShutdown(server);
      }
      return server;
    } catch (RuntimeException | LinkageError e) {
      server.drain(Duration.ZERO).block();
      throw e;
    }
  }

  private static InetSocketAddress toBind(ServerSettings settings, Attempt attempt) {
    InetSocketAddress given = settings.address();
    InetAddress host = attempt.resolve(given).getFirst();
    RelaySettings.Access access = settings.common().access();
    Exposure.checkServer(host, access);
    return Addresses.hidesThisHost(given, host) && access.allowsOtherHosts()
        ? new InetSocketAddress(given.getPort())
        : new InetSocketAddress(host, given.getPort());
  }

  private void bind(InetSocketAddress address, boolean clientCertificates, Attempt attempt) {
    DisposableServer listener =
        attempt.await(
            node.newSockets(clientCertificates).listen(address, this::onAccept),
            () -> "the listener has not started");
    server.boundTo(new InetSocketAddress(address.getAddress(), listener.port()));
    var _ = server.draining().subscribe(null, null, listener::dispose);
  }

  private static void drainOnShutdown(TensorServer server) {
    Thread hook = new Thread(server::close, "tensor-relay-drain");
    Runtime.getRuntime().addShutdownHook(hook);
    var _ =
        server
            .closed()
            .subscribe(
                null,
                null,
                () -> {
                  try {
                    Runtime.getRuntime().removeShutdownHook(hook);
                  } catch (IllegalStateException shuttingDown) {
                    // The hook is what has closed it.
                  }
                });
  }

  private void onAccept(SocketPipe socket) {
    if (unlinked.get() >= MAX_UNLINKED) {
      socket.close();
      return;
    }
    unlinked.incrementAndGet();
    Conversation conversation = new Conversation(loop, socket);
    Timer limit = Timer.of(socket::close);
    loop.schedule(limit, helloNs);
    var _ =
        node.handshake()
            .answer(conversation, Side.SERVER)
            .doOnTerminate(() -> loop.cancel(limit))
            .flatMap(this::link)
            .doFinally(_ -> unlinked.decrementAndGet())
            .subscribe(
                null,
                error -> {
                  conversation.close();
                  onRefused(error);
                });
  }

  private Mono<Link> link(Greeting greeting) {
    Memories own = node.engine().memories().newPart();
    return node.linkCold(
            greeting,
            Side.CLIENT.identity(greeting.peer().name()),
            Peer.Role.LEADER,
            own,
            connection -> server.adopt(connection, own))
        .doOnError(_ -> own.closePools());
  }

  /// Warns of what an operator can mend, and once, though a client dials again and again.
  private void onRefused(Throwable error) {
    String why = String.valueOf(error.getMessage());
    boolean mendable =
        error instanceof Declined
            || error instanceof MismatchException
            || error instanceof NativeFailureException;
    if (mendable && !why.equals(lastWarning)) {
      lastWarning = why;
      LOG.warn("Refused a client: {}", why);
    } else {
      LOG.debug("Hung up on a caller: {}", why);
    }
  }
}
