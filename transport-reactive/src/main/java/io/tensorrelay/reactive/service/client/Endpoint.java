package io.tensorrelay.reactive.service.client;

import io.netty.util.NetUtil;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Sockets;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.ServerState;
import io.tensorrelay.service.Health;
import java.net.InetSocketAddress;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.LongSupplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;

/// One address of a pool. It dials, and dials again with back-off whenever it has no link. For the
/// loop.
final class Endpoint extends Timer {
  private static final long FIRST_REDIAL_NS = 20_000_000;
  private static final long LAST_REDIAL_NS = 2_000_000_000;

  private final Engine engine;
  private final Loop loop;
  private final Dialler dialler;
  private final InetSocketAddress address;
  private final String name;
  private final LongSupplier sequence;
  private final Runnable onChange;

  /// Set from a dial's start until the server has said its state.
  private Disposable.@Nullable Swap dialling;

  private @Nullable ServerLink server;
  private String problem = "it has not answered yet";
  private int failures;
  private long dialNs;

  /// When, by the pool's sequence, the present dial began, and the last one that has failed.
  private long dialBegan;

  private long failedBegan;
  private boolean hurried;
  private boolean removed;

  Endpoint(
      Engine engine,
      Dialler dialler,
      InetSocketAddress address,
      LongSupplier sequence,
      Runnable onChange) {
    this.engine = engine;
    this.loop = engine.loop();
    this.dialler = dialler;
    this.address = address;
    this.name =
        address.isUnresolved()
            ? Addresses.describe(address)
            : NetUtil.toSocketAddressString(
                NetUtil.toAddressString(address.getAddress()), address.getPort());
    this.sequence = sequence;
    this.onChange = onChange;
  }

  /// `IP:PORT`.
  String name() {
    return name;
  }

  /// Its link, if that takes calls.
  @Nullable ServerLink ready() {
    return server != null && server.state() == ServerState.SERVING ? server : null;
  }

  Health health() {
    ServerLink linked = dialling == null ? server : null;
    return new Health(
        name,
        linked == null ? "" : linked.id(),
        linked == null ? problem : ready() == null ? "it is not ready" : "");
  }

  /// Whether what it knows is no older than `since`. If not, it dials soon.
  boolean refresh(long since) {
    if ((server != null && dialling == null) || failedBegan > since) {
      return true;
    }
    if (dialling == null && !hurried) {
      hurried = true;
      loop.schedule(this, Math.max(0, dialNs + FIRST_REDIAL_NS - loop.nowNs()));
    }
    return false;
  }

  void dial() {
    Disposable.Swap dial = Disposables.swap();
    dialling = dial;
    hurried = false;
    dialBegan = sequence.getAsLong();
    loop.schedule(this, Timer.nanos(engine.settings().timing().connect()));
    dialNs = loop.nowNs();
    dial.update(
        dialler
            .dial(address, connection -> adopt(dial, connection))
            .subscribe(null, error -> loop.execute(() -> onDialFailed(dial, error))));
  }

  /// Takes no more calls, and lets those that it has run on.
  void remove() {
    removed = true;
    loop.cancel(this);
    hangUp();
  }

  private Link adopt(Disposable dial, Connection connection) {
    if (!dial.equals(dialling)) {
      throw new RelayClosedException("the dial was given up", Arrival.NO);
    }
    Link link = engine.addCallLink(connection);
    ServerLink linked = new ServerLink(link);
    server = linked;
    link.onState(state -> onState(linked, state));
    var _ =
        link.wentDown()
            .subscribe(
                null,
                null,
                () -> onGone(linked, link.wasLost() ? "its link was lost" : "it has closed"));
    return link;
  }

  private void onState(ServerLink linked, ServerState state) {
    if (!linked.equals(server)) {
      return;
    }
    linked.onState(state);
    if (state == ServerState.DRAINING) {
      onGone(linked, "it is draining");
      return;
    }
    dialling = null;
    failures = 0;
    loop.cancel(this);
    onChange.run();
  }

  private void onGone(ServerLink linked, String why) {
    if (linked.equals(server)) {
      backOff(why);
    }
  }

  private void onDialFailed(Disposable dial, Throwable error) {
    if (dial.equals(dialling)) {
      backOff(
          Sockets.isRefusal(error) ? "nothing listens there" : Limits.printable(explain(error)));
    }
  }

  private String explain(Throwable error) {
    if (!(error instanceof ProtocolException)) {
      return Addresses.describe(error);
    }
    boolean tls = engine.settings().access().tls() != null;
    return error.getMessage()
        + (tls
            ? ": it may want a client certificate that it trusts"
            : ": it may want TLS, or not be a TensorRelay server");
  }

  @Override
  protected void onDeadline() {
    if (dialling == null) {
      dial();
    } else {
      backOff(
          "it has not answered within "
              + Timer.describe(Timer.nanos(engine.settings().timing().connect())));
    }
  }

  private void backOff(String why) {
    problem = why;
    failedBegan = dialling != null ? dialBegan : failedBegan;
    hangUp();
    if (!removed) {
      long delayNs = Math.min(LAST_REDIAL_NS, FIRST_REDIAL_NS << Math.min(failures++, 10));
      // Spread out, so that the clients of a server that has gone do not all come back at once.
      loop.schedule(this, delayNs - ThreadLocalRandom.current().nextLong(delayNs / 4));
      onChange.run();
    }
  }

  private void hangUp() {
    if (server != null) {
      server.retire();
    } else if (dialling != null) {
      dialling.dispose();
    }
    server = null;
    dialling = null;
  }
}
