package io.tensorrelay.benchmarks.calls;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import reactor.core.publisher.Mono;

/// The gateway on a relay with default settings, with a named stream for each call.
public final class StreamGateway {
  private StreamGateway() {}

  /// Takes the trial's folder and the transport.
  public static void main(String[] args) {
    Gateway.serve(Path.of(args[0]), port -> connect(port, args[1]));
  }

  private static Gateway.Client connect(int port, String transport) {
    Relay relay =
        requireNonNull(
            Relay.builder()
                .environment(Map.of())
                .rendezvous("tcp://127.0.0.1:" + port)
                .rank(1)
                .worldSize(2)
                .transport(transport)
                .device(Device.cpu())
                .connect()
                .block());
    Runtime.getRuntime().addShutdownHook(new Thread(relay::close));
    AtomicLong calls = new AtomicLong();
    return (request, replies) -> {
      TensorStream stream = relay.stream(0, "call-" + calls.incrementAndGet());
      return stream
          .receive()
          .doOnNext(reply -> {
            try (reply) {
              reply.read(bytes -> {
                replies.accept(bytes);
                return true;
              });
            }
          })
          .then()
          .and(stream.send(Mono.just(Tensor.of(request))))
          .toFuture();
    };
  }
}
