package io.tensorrelay.benchmarks.decode;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.benchmarks.calls.StreamGateway;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.function.BiFunction;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// The JVM's side of a trial, which opens a call for each row and checks what comes.
public final class DecodeGateway implements Worker.Side {
  /// Makes the call with this number, and shows each of its rows for as long as that is open.
  private final BiFunction<Integer, Consumer<Tensor>, Mono<Void>> calls;

  private DecodeGateway(BiFunction<Integer, Consumer<Tensor>, Mono<Void>> calls) {
    this.calls = calls;
  }

  /// Takes the trial's folder, `services` or `streams`, the transport and where rows land.
  public static void main(String[] args) {
    Worker.serve(
        Plan.RECEIVER,
        () -> {
          String address = "127.0.0.1:" + Worker.await(Path.of(args[0], "port"));
          Device landing = Device.parse(args[3]);
          return args[1].equals("streams")
              ? asRank(address, args[2], landing)
              : asClient(address, args[2], landing);
        });
  }

  /// On the host it has default settings, and plain values.
  private static DecodeGateway asClient(String address, String transport, Device landing) {
    var builder = TensorClient.builder().addresses(address).transport(transport);
    TensorClient client = (landing.isGpu() ? builder.device(landing) : builder).build();
    Runtime.getRuntime().addShutdownHook(new Thread(client::close));
    ClientCall generate = client.route("generate");
    return new DecodeGateway((_, rows) ->
        landing.isGpu()
            ? generate
                .using(
                    Message.of(),
                    reply -> Mono.fromRunnable(() -> rows.accept(reply.tensors().getFirst())))
                .then()
            : generate.stream(Message.of())
                .doOnNext(reply -> rows.accept(reply.tensors().getFirst()))
                .then());
  }

  private static DecodeGateway asRank(String address, String transport, Device landing) {
    Relay relay = StreamGateway.joinWorker(address, transport, landing);
    return new DecodeGateway((number, rows) ->
        relay.stream(0, "call-" + number)
            .receive()
            .doOnNext(row -> {
              try (row) {
                rows.accept(row);
              }
            })
            .then());
  }

  @Override
  public String run(Plan plan) throws IOException {
    List<Checker> checkers =
        IntStream.range(0, plan.streams()).mapToObj(_ -> new Checker(plan)).toList();
    Mono.when(
            IntStream.range(0, plan.streams())
                .mapToObj(i -> calls.apply(i, checkers.get(i)))
                .toList())
        .block();
    checkers.forEach(Checker::finish);
    return "received=%s cuda=%s"
        .formatted(
            checkers.stream().mapToLong(checker -> checker.received).sum(),
            Files.readString(Path.of("/proc/self/maps")).contains("libcuda.so"));
  }

  /// Checks every row on the host. Reading a GPU would take it from the model, so there it checks
  /// the first and the last, when the timing is over.
  private static final class Checker implements Consumer<Tensor> {
    private final Plan plan;
    private long received;
    private int previous = -1;
    private @Nullable Tensor first;
    private @Nullable Tensor last;

    Checker(Plan plan) {
      this.plan = plan;
    }

    @Override
    public void accept(Tensor row) {
      received++;
      if (!row.device().isGpu()) {
        check(row);
      } else if (first == null) {
        first = row.retain();
      } else {
        try (Tensor _ = last) {
          last = row.retain();
        }
      }
    }

    void finish() {
      for (Tensor kept : new @Nullable Tensor[] {first, last}) {
        if (kept != null) {
          try (kept) {
            check(kept);
          }
        }
      }
    }

    private void check(Tensor row) {
      int[] words = row.toIntArray();
      boolean right =
          row.byteSize() == plan.bytes()
              && words[0] > previous
              && (previous < 0 || (words[0] - previous) % plan.streams() == 0);
      for (int i = 1; i < words.length; i++) {
        right &= words[i] == words[0] + 31 * i;
      }
      if (!right) {
        throw new IllegalStateException("wrong data in " + row + ", after the row of " + previous);
      }
      previous = words[0];
    }
  }
}
