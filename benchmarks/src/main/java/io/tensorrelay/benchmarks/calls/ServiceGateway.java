package io.tensorrelay.benchmarks.calls;

import io.tensorrelay.Message;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;

/// The gateway on TensorRelay's services, with default settings and plain values.
public final class ServiceGateway {
  private static final String DATA = "data";

  private ServiceGateway() {}

  /// Takes the trial's folder and the transport.
  public static void main(String[] args) {
    Gateway.serve(
        Path.of(args[0]),
        port -> {
          TensorClient client =
              TensorClient.builder()
                  .addresses("127.0.0.1:" + port)
                  .transport(args[1])
                  .device(Device.cpu())
                  .build();
          Runtime.getRuntime().addShutdownHook(new Thread(client::close));
          ClientCall generate = client.route("generate");
          return (request, replies) ->
              generate.stream(Message.of().with(DATA, request))
                  .doOnNext(reply ->
                      reply
                          .tensor(DATA)
                          .read(bytes -> {
                            replies.accept(bytes);
                            return true;
                          }))
                  .then()
                  .toFuture();
        });
  }
}
