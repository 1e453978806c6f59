package io.tensorrelay.reactive.ranks;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Exposure;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Where a rank listens, and by which addresses it and its peers reach each other. Immutable.
final class Site {
  private final RelaySettings.Access access;
  private final @Nullable InetSocketAddress store;
  private final List<InetAddress> storeHosts;
  private final @Nullable InetSocketAddress listen;
  private final @Nullable InetAddress listenHost;

  /// Looks the names up, and refuses what is already known to be open to other hosts. Blocks.
  Site(RelaySettings settings, Attempt attempt) {
    this.access = settings.access();
    this.listen = settings.meeting().listen();
    this.listenHost = listen == null ? null : attempt.resolve(listen).getFirst();
    if (listenHost != null) {
      Exposure.checkRanks(listenHost, access);
    }
    this.store = settings.meeting().address();
    this.storeHosts = store == null ? List.of() : attempt.resolve(store);
    if (store != null
        && (settings.meeting().hostsStore()
            || (listen == null && Addresses.leadOffLoopback(storeHosts)))) {
      Exposure.checkRanks(storeHosts.getFirst(), access);
    }
  }

  /// What to bind, given this host's address on the way to the store.
  InetSocketAddress toBind(InetAddress towardsStore) {
    InetAddress host = listenHost != null ? listenHost : towardsStore;
    Exposure.checkRanks(host, access);
    int port = listen == null ? 0 : listen.getPort();
    InetSocketAddress name = listen != null ? listen : store;
    return name != null && Addresses.hidesThisHost(name, host) && access.allowsOtherHosts()
        ? new InetSocketAddress(port)
        : new InetSocketAddress(host, port);
  }

  /// The card of a new start that has bound `bound`.
  static Card newCard(InetAddress bound, int port, InetAddress towardsStore) {
    boolean everywhere = bound.isAnyLocalAddress();
    return new Card(
        new InetSocketAddress(everywhere ? towardsStore : bound, port),
        Hello.randomName(),
        everywhere && towardsStore.isLoopbackAddress());
  }

  /// Where to dial a peer's card from here.
  InetSocketAddress locate(Card card) {
    return card.besideStore() && Addresses.leadOffLoopback(storeHosts)
        ? new InetSocketAddress(storeHosts.getFirst(), card.address().getPort())
        : card.address();
  }

  /// What every peer can call the host of this rank, whose card is `own`.
  String hostOf(Card own) {
    return own.besideStore() && store != null
        ? store.getHostString()
        : own.address().getAddress().getHostAddress();
  }

  /// Why ranks on other hosts cannot come, to end an error with, or nothing.
  String obstacle() {
    InetSocketAddress name = listen != null ? listen : store;
    if (name == null || access.allowsOtherHosts()) {
      return "";
    }
    InetAddress host = listenHost != null ? listenHost : storeHosts.getFirst();
    return Addresses.hidesThisHost(name, host) ? "; " + Addresses.explainHidden(name, host) : "";
  }
}
