package io.tensorrelay.reactive.weights;

import java.util.UUID;

/// The requests that only vLLM's `tensor_relay` back end knows. [Vllm] has the others.
///
/// @param push its id, without which nobody gets the weights
record Plugin(String push) {
  static Plugin ofNewPush() {
    return new Plugin(UUID.randomUUID().toString());
  }

  /// Has the workers fetch the weights, while they go on generating.
  Call invite(String host, int port, int server) {
    return Call.post(
        "/init_weight_transfer_engine",
        json -> {
          json.writeObjectPropertyStart("init_info");
          json.writeStringProperty("address", Settings.address(host, port));
          json.writeStringProperty("push", push);
          json.writeNumberProperty("server", server);
          json.writeEndObject();
        });
  }

  /// Has them rehearse the loading, which changes nothing.
  Call check() {
    return step("check");
  }

  Call load() {
    return step("load");
  }

  private Call step(String step) {
    return Call.post(
        "/update_weights",
        json -> {
          json.writeObjectPropertyStart("update_info");
          json.writeStringProperty("push", push);
          json.writeStringProperty("step", step);
          json.writeEndObject();
        });
  }
}
