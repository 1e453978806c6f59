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

  /// Joins the Python worker, which is rank 0, until this process ends.
  public static Relay joinWorker(String address, String transport, Device device) {
    Relay relay =
        requireNonNull(
            Relay.builder()
                .environment(Map.of())
                .rendezvous("tcp://" + address)
                .rank(1)
                .worldSize(2)
                .transport(transport)
                .device(device)
                .connect()
                .block());
    Runtime.getRuntime().addShutdownHook(new Thread(relay::close));
    return relay;
  }

  private static Gateway.Client connect(int port, String transport) {
    Relay relay = joinWorker("127.0.0.1:" + port, transport, Device.cpu());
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
