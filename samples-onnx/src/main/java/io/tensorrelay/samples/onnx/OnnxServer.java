package io.tensorrelay.samples.onnx;

import static java.util.Objects.requireNonNull;

import ai.onnxruntime.OrtException;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.TensorServer;
import java.time.Duration;

/// Serves the route `score` at the address that it is given, and drains when it reads a line.
final class OnnxServer {
  private OnnxServer() {}

  static void main(String[] arguments) throws OrtException {
    ServerBuilder builder =
        TensorServer.builder()
            .listenOn(arguments.length > 0 ? arguments[0] : "127.0.0.1:7700")
            // ONNX Runtime frees its environment in a shutdown hook, so no call may run then.
            .drainOnShutdown(false);
    try (Scorer scorer = new Scorer();
        TensorServer server =
            requireNonNull(
                builder.route("score", scorer.route(Duration.ofMillis(2))).start().block())) {
      IO.readln("Listening on port " + server.address().getPort() + ". Enter stops it.\n");
    }
  }
}
