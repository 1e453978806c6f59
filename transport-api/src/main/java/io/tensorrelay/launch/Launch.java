package io.tensorrelay.launch;

import java.net.InetSocketAddress;
import java.util.Map;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/// Reads what a process is told through its environment, by torchrun above all.
public record Launch(Map<String, String> variables) {
  public static final String TRUSTED_NETWORK = "TENSOR_RELAY_TRUSTED_NETWORK";

  public int number(String variable, String setting) {
    String value = text(variable, setting);
    if (!value.matches("[0-9]{1,9}")) {
      throw new IllegalArgumentException(variable + " must be a number, not '" + value + "'");
    }
    return Integer.parseInt(value);
  }

  public @Nullable String optional(String variable) {
    String value = variables.getOrDefault(variable, "");
    return value.isEmpty() ? null : value;
  }

  public boolean trustsNetwork() {
    return "1".equals(variables.get(TRUSTED_NETWORK));
  }

  /// The id of torchrun's run, which restarts keep, or empty.
  public String runId() {
    String id = variables.getOrDefault("TORCHELASTIC_RUN_ID", "");
    // The default of --rdzv-id, which every run with a static rendezvous would share.
    return id.equals("none") ? "" : id;
  }

  public int localRank(int rank) {
    return variables.containsKey("LOCAL_RANK") ? number("LOCAL_RANK", "device") : rank;
  }

  /// The store's address, unresolved because a lookup may block.
  public InetSocketAddress storeAddress(@Nullable String rendezvous) {
    if (rendezvous == null || rendezvous.equals("env://")) {
      return InetSocketAddress.createUnresolved(
          text("MASTER_ADDR", "rendezvous"), number("MASTER_PORT", "rendezvous"));
    }
    // Not java.net.URI, which refuses the underscores that container names often have.
    var address =
        Pattern.compile("tcp://(?:\\[([^\\]]+)]|([^:/\\s]+)):([0-9]{1,5})/?").matcher(rendezvous);
    int port = address.matches() ? Integer.parseInt(address.group(3)) : 0;
    if (port < 1 || port > 65_535) {
      throw new IllegalArgumentException(
          "'" + rendezvous + "' is not a rendezvous address: use tcp://HOST:PORT or env://");
    }
    return InetSocketAddress.createUnresolved(
        address.group(address.group(1) != null ? 1 : 2), port);
  }

  /// Whether torchrun's agent already serves a store on this address's port.
  public boolean isAgentStore(InetSocketAddress address) {
    return "True".equals(variables.get("TORCHELASTIC_USE_AGENT_STORE"))
        && String.valueOf(address.getPort()).equals(variables.get("MASTER_PORT"));
  }

  private String text(String variable, String setting) {
    String value = variables.get(variable);
    if (value == null || value.isBlank()) {
      throw new IllegalArgumentException(
          "set " + setting + "(...) on the builder, or " + variable + " in the environment");
    }
    return value.strip();
  }
}
