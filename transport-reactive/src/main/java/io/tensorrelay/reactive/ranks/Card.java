package io.tensorrelay.reactive.ranks;

import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.List;

/// Where one start of a rank listens. The nonce tells it from every other start.
///
/// @param besideStore whether it listens on every interface of the store's host, and knows only the
///   loopback address of that
record Card(InetSocketAddress address, String nonce, boolean besideStore) {
  private static final String BESIDE_STORE = "*";

  /// Reads [#text()], which is untrusted. No name is looked up.
  static Card parse(String text) {
    List<String> words = List.of(text.split(" ", -1));
    try {
      return new Card(
          new InetSocketAddress(
              InetAddress.ofLiteral(words.get(0)), Integer.parseInt(words.get(1))),
          words.get(2),
          words.size() > 3 && words.get(3).equals(BESIDE_STORE));
    } catch (IllegalArgumentException | IndexOutOfBoundsException e) {
      throw new ProtocolException("its address is malformed");
    }
  }

  String text() {
    // An IPv6 scope means nothing on another host.
    return address.getAddress().getHostAddress().replaceFirst("%.*", "")
        + " "
        + address.getPort()
        + " "
        + nonce
        + (besideStore ? " " + BESIDE_STORE : "");
  }
}
