package io.tensorrelay.cli;

import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;

/// Serves the routes of `listen`, and prints a line before it handles a call.
public final class RecordingListener {
  static final String RAN = "ran";

  private RecordingListener() {}

  /// Takes the address and the id.
  public static void main(String[] args) {
    TensorServer server =
        ListenCommand.withRoutes(TensorServer.builder())
            .listenOn(args[0])
            .id(args[1])
            .device(Device.cpu())
            .intercept((call, next) -> {
              System.out.println(RAN);
              return next.handle(call);
            })
            .bind()
            .block();
    System.out.println(
        "listening on 127.0.0.1:" + server.address().getPort() + " as " + server.id());
    server.setReady(true);
    server.closed().block();
  }
}
