package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Discards;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.Transport;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.LongStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One of the demo's two processes.
@Command(name = DemoRank.NAME, hidden = true)
final class DemoRank implements Runnable {
  static final String NAME = "demo-rank";

  /// The first passes grow the pools and warm the JIT compiler up.
  private static final int PASSES = 8;

  private static final int PROBE_BYTES = 4096;

  /// Long enough for most probes to meet compiled code, even on two cores.
  private static final Duration PROBE_TIME = Duration.ofSeconds(3);

  private static final String PROBES = "probes";
  private static final String CHECKED = "checked";

  @Parameters(index = "0")
  int rank;

  @Parameters(index = "1")
  String rendezvous = "";

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    Children.exitWithParent();
    try (Relay relay = Relays.connect(options.builder(rank, rendezvous).hostStore(false))) {
      if (rank == RelayOptions.SENDER) {
        send(relay);
      } else {
        receive(relay);
      }
    }
  }

  private static void send(Relay relay) {
    Transport transport = relay.transport(RelayOptions.RECEIVER, relay.device());
    print("Transport", "%s, from %s", transport.name(), relay.device());
    print("Why", "%s", transport.reason());
    double latency = probe(relay);

    List<Tensor> model = DemoModel.generate(relay);
    long bytes = model.stream().mapToLong(Tensor::byteSize).sum();
    print("Model", "%d bfloat16 tensors, %s", model.size(), Units.bytes(bytes));
    long nanos = Long.MAX_VALUE;
    for (int pass = 0; pass < PASSES; pass++) {
      TensorStream stream = relay.stream(RelayOptions.RECEIVER, "pass-" + pass);
      nanos = Math.min(nanos, sendPass(stream, model, bytes));
    }
    model.forEach(Tensor::close);
    double gbPerSecond = (double) bytes / nanos;
    print("Checked", "every byte, in each of %d passes", PASSES);
    print("Latency", "%.1f us for 4 KiB, the median from put to Completion", latency);
    print("Throughput", "%.2f GB/s, in the fastest pass", gbPerSecond);
  }

  /// Returns the median of puts made one after another, in microseconds.
  private static double probe(Relay relay) {
    TensorStream stream = relay.stream(RelayOptions.RECEIVER, PROBES);
    LongStream.Builder nanos = LongStream.builder();
    try (Tensor probe = relay.allocate(DType.UINT8, Shape.of(PROBE_BYTES))) {
      probe.copyFrom(DemoModel.contents(probe.spec()));
      long end = System.nanoTime() + PROBE_TIME.toNanos();
      Mono.defer(
              () -> {
                long start = System.nanoTime();
                return stream.put(probe).doOnNext(_ -> nanos.add(System.nanoTime() - start));
              })
          .repeat(() -> System.nanoTime() - end < 0)
          .blockLast();
    }
    stream.end().then(stream.closingAttributes()).block();
    long[] sorted = nanos.build().sorted().toArray();
    return sorted[sorted.length / 2] / 1e3;
  }

  private static long sendPass(TensorStream stream, List<Tensor> model, long bytes) {
    stream.attributes().block();
    long start = System.nanoTime();
    stream.send(Flux.fromIterable(model).map(Tensor::retain)).blockLast();
    long nanos = System.nanoTime() - start;
    Map<String, String> receipt = requireNonNull(stream.closingAttributes().block());
    if (!Long.toString(bytes).equals(receipt.get(CHECKED))) {
      throw new IllegalStateException("the receiver did not check the whole model");
    }
    return nanos;
  }

  private static void receive(Relay relay) {
    TensorStream probes = relay.stream(RelayOptions.SENDER, PROBES);
    probes.receive().doOnNext(Tensor::close).then(probes.end()).block();
    for (int pass = 0; pass < PASSES; pass++) {
      TensorStream stream = relay.stream(RelayOptions.SENDER, "pass-" + pass);
      // Checked after the pass, so that checking is no part of its time.
      List<Tensor> model =
          requireNonNull(stream.receive().collectList().as(Discards::close).blockLast());
      long bytes;
      try {
        bytes = DemoModel.check(model);
      } catch (RuntimeException e) {
        stream.fail(e);
        throw e;
      } finally {
        model.forEach(Tensor::close);
      }
      stream.end(Map.of(CHECKED, Long.toString(bytes))).block();
    }
  }

  @SuppressWarnings("AnnotateFormatMethod")
  private static void print(String label, String format, Object... values) {
    System.out.printf("%-12s%s%n", label, String.format(Locale.ROOT, format, values));
  }
}
