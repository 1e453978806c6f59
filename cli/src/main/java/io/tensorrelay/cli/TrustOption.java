package io.tensorrelay.cli;

import io.tensorrelay.RelayBuilder;
import picocli.CommandLine.Option;

/// The option of every command that can listen off loopback.
final class TrustOption {
  static final String NAME = "--trusted-network";

  @Option(
      names = NAME,
      description =
          "Lets whoever can reach this host connect. Off loopback, what no secret protects needs it.")
  boolean declared;

  boolean isTrusted() {
    return declared || "1".equals(System.getenv(RelayBuilder.TRUSTED_NETWORK_VARIABLE));
  }
}
