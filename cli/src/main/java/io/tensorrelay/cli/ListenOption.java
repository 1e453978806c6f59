package io.tensorrelay.cli;

import io.tensorrelay.RelayBuilder;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/// The option of every command whose peers may be on other hosts.
final class ListenOption {
  @Option(
      names = "--listen-on",
      paramLabel = "HOST[:PORT]",
      description =
          "Where peers dial this side. By default a free port of the address that reaches the store.")
  @Nullable String address;

  RelayBuilder applyTo(RelayBuilder builder) {
    try {
      return address == null ? builder : builder.listenOn(address);
    } catch (IllegalArgumentException e) {
      throw new BadInputException(e);
    }
  }
}
