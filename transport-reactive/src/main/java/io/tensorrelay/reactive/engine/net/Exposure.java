package io.tensorrelay.reactive.engine.net;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.internal.RelaySettings;
import java.net.InetAddress;

/// Refuses to open anything to other hosts by accident. Each check comes before the bind, and
/// throws an [IllegalArgumentException] that says what to set.
public final class Exposure {
  private static final String DECLARE =
      "declare the network trusted with trustedNetwork(true), --trusted-network or "
          + RelayBuilder.TRUSTED_NETWORK_VARIABLE
          + "=1";

  static final String REMEDY =
      "give every rank the same secret in "
          + RelayBuilder.SECRET_VARIABLE
          + " or secret(...), or "
          + DECLARE;

  private Exposure() {}

  /// Checks a place where TensorRelay ranks meet, which a secret or TLS protects.
  public static void checkRanks(InetAddress address, RelaySettings.Access access) {
    if (!address.isLoopbackAddress() && !access.allowsOtherHosts()) {
      throw new IllegalArgumentException(
          "%s is off loopback and there is no secret, so whoever can reach this host could join: %s"
              .formatted(address.getHostAddress(), REMEDY));
    }
  }

  /// Checks a server's address.
  public static void checkServer(InetAddress address, RelaySettings.Access access) {
    if (!address.isLoopbackAddress() && !access.allowsOtherHosts()) {
      throw new IllegalArgumentException(
          "%s is off loopback and there is no secret, so whoever can reach this host could call: give the server and its clients the same secret in %s or secret(...), use TLS, or %s"
              .formatted(address.getHostAddress(), RelayBuilder.SECRET_VARIABLE, DECLARE));
    }
  }

  /// Checks a place that nothing can protect, for the reason `why`.
  public static void checkUnprotected(InetAddress address, boolean trustedNetwork, String why) {
    if (!address.isLoopbackAddress() && !trustedNetwork) {
      throw new IllegalArgumentException(
          "%s is off loopback, and no secret can protect it: %s. Stay on loopback, or %s"
              .formatted(address.getHostAddress(), why, DECLARE));
    }
  }
}
