package io.tensorrelay.benchmarks.links;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;

/// The sender or the receiver of a `send`. The sender hosts the store, and the others dial it.
public final class RelaySide implements Worker.Side {
  static final String STORE_NOTE = "port";
  static final String SENDER_CARD = "tensorrelay/default/" + Plan.SENDER;
  static final Duration LIMIT = Duration.ofSeconds(30);

  private final Relay relay;
  private @Nullable DelayLine line;
  private int trials;

  private RelaySide(int rank, Path folder, String transport, int idlePeers, boolean delayed)
      throws IOException, InterruptedException {
    Path note = folder.resolve(STORE_NOTE);
    RelayBuilder builder = builder(rank, transport, idlePeers).hostStore(false);
    if (rank == Plan.RECEIVER) {
      builder.rendezvous("tcp://127.0.0.1:" + Worker.await(note));
      relay =
          requireNonNull(builder.receiveFrom(Plan.SENDER).waitFor(Plan.SENDER).connect().block());
      return;
    }
    StoreServer server = requireNonNull(StoreServer.listen(DelayLine.onLoopback(0)).block());
    Store store = requireNonNull(Store.connect(server.address(), LIMIT).block());
    relay = requireNonNull(builder.store(store).waitFor().connect().block());
    if (delayed) {
      String[] card =
          new String(requireNonNull(store.get(SENDER_CARD, LIMIT).block()), US_ASCII)
              .split(" ", -1);
      line = new DelayLine(Integer.parseInt(card[1]));
      card[1] = Integer.toString(line.port());
      store.set(SENDER_CARD, String.join(" ", card).getBytes(US_ASCII)).block();
    }
    Worker.publish(note, server.address().getPort());
  }

  /// Takes the rank, the session's folder, the transport, the number of idle peers, and whether the
  /// link is long.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    Worker.serve(
        rank,
        () ->
            new RelaySide(
                rank,
                Path.of(args[1]),
                args[2],
                Integer.parseInt(args[3]),
                Boolean.parseBoolean(args[4])));
  }

  static RelayBuilder builder(int rank, String transport, int idlePeers) {
    return Relay.builder()
        .environment(Map.of())
        .rank(rank)
        .worldSize(2 + idlePeers)
        .transport(transport)
        .device(Device.cpu());
  }

  @Override
  public String run(Plan plan) {
    try (TensorStream stream = relay.stream(1 - relay.rank(), "trial-" + trials++)) {
      return relay.rank() == Plan.SENDER ? send(plan, stream) : receive(plan, stream);
    }
  }

  private String send(Plan plan, TensorStream stream) {
    Shape shape = Shape.of(plan.bytes());
    long carried = line == null ? 0 : line.carried();
    long startNs = System.nanoTime();
    Flux<Tensor> tensors =
        Flux.generate(
            () -> 0L,
            (sent, sink) -> {
              if (Arrivals.wantsMore(plan, startNs, sent)) {
                sink.next(
                    relay
                        .allocate(DType.UINT8, shape)
                        .write(memory -> Payload.stamp(memory, plan.seed() + sent)));
              } else {
                sink.complete();
              }
              return sent + 1;
            });
    long bytes = requireNonNull(stream.send(tensors).count().block()) * plan.bytes();
    if (line != null && line.carried() - carried < bytes) {
      throw new IllegalStateException("the link has gone around the delay");
    }
    long linked =
        IntStream.range(2, relay.worldSize())
            .filter(rank -> !relay.transport(rank, Device.cpu()).name().equals("none"))
            .count();
    if (linked != relay.worldSize() - 2) {
      throw new IllegalStateException("only " + linked + " idle peers are linked");
    }
    return "";
  }

  private static String receive(Plan plan, TensorStream stream) {
    Arrivals arrivals = new Arrivals(plan);
    stream
        .receive()
        .doOnNext(tensor -> {
          try (tensor) {
            tensor.read(memory -> {
              arrivals.add(memory);
              return true;
            });
          }
        })
        .then()
        .block();
    return arrivals.report();
  }

  @Override
  public void close() {
    relay.close();
  }
}
