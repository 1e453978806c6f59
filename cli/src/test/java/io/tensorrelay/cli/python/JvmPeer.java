package io.tensorrelay.cli.python;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The other side of the Python package's tests. It echoes the default stream, serves each named
/// one as its attribute `op` says, and closes when its standard input ends.
public final class JvmPeer {
  private final Relay relay;
  private final AtomicLong produced = new AtomicLong();

  private JvmPeer(Relay relay) {
    this.relay = relay;
  }

  /// Takes the rendezvous, the rank, the transport, the device and the peer timeout in seconds.
  public static void main(String[] args) throws IOException {
    int rank = Integer.parseInt(args[1]);
    try (Relay relay =
        Relay.builder()
            .rendezvous(args[0])
            .rank(rank)
            .worldSize(2)
            .transport(args[2])
            .device(Device.parse(args[3]))
            .peerTimeout(Duration.ofSeconds(Long.parseLong(args[4])))
            .connectTimeout(Duration.ofSeconds(90))
            .connect()
            .block()) {
      JvmPeer peer = new JvmPeer(relay);
      relay.serve(stream -> stream.attributes().flatMapMany(asked -> peer.handle(stream, asked)));
      relay
          .sendMessages(relay.messages())
          .onErrorComplete()
          .repeatWhen(ends -> ends.delayElements(Duration.ofMillis(20)))
          .subscribe();
      System.in.readAllBytes();
    }
  }

  private Publisher<?> handle(TensorStream stream, Map<String, String> asked) {
    Function<String, Integer> number = name -> Integer.valueOf(asked.get(name));
    return switch (asked.get("op")) {
      case "echo" ->
          stream
              .sendMessages(stream.messages(), TransferOptions.DEFAULT.keepingOpen())
              .then(stream.closingAttributes())
              .flatMap(stream::end);
      case "describe" -> stream.sendMessages(stream.messages().map(JvmPeer::describe));
      case "count" -> stream.send(Flux.range(0, number.apply("count")).map(this::numbered));
      case "take" ->
          stream.receive().take(number.apply("count")).doOnNext(Tensor::close).then(Mono.never());
      case "drain" -> stream.receive().doOnNext(Tensor::close).then();
      case "stall" ->
          stream
              .receive()
              .doOnNext(Tensor::close)
              .flatMap(_ -> Mono.never(), number.apply("count"));
      case "eager" -> stream.sendMessages(stream.messages().onBackpressureBuffer());
      case "hold" -> Mono.never();
      case "fail" -> Mono.error(new IllegalStateException("it broke"));
      case "pages" ->
          reshaped(
              stream,
              whole -> {
                try (PagePool pool = PagePool.of(whole)) {
                  return pool.select(numbers(asked.get("pages")));
                }
              });
      case "columns" ->
          reshaped(
              stream,
              whole ->
                  whole.strided(
                      Shape.of(whole.shape().dim(0), number.apply("count")),
                      whole.shape().dim(1),
                      1));
      case "retry" ->
          Flux.just("a", "a", "b")
              .concatMap(key ->
                  Mono.using(
                      () -> numbered(key.charAt(0)),
                      tensor -> stream.put(tensor, TransferOptions.keyed(key))));
      case "prepare" ->
          Mono.using(() -> numbered(0), relay::prepare).flatMap(put -> put.completion());
      case "race" -> race(stream, number.apply("count"), number.apply("size"));
      case "stats" -> relay.stats().flatMap(stats -> stream.end(report(stats)));
      default -> Mono.error(new IllegalArgumentException("no such op"));
    };
  }

  private Publisher<?> reshaped(TensorStream stream, Function<Tensor, Tensor> view) {
    return stream.send(
        stream
            .receive()
            .map(whole -> {
              try (whole) {
                return view.apply(whole);
              }
            }));
  }

  /// Puts tensors full of their own number, and overwrites the source as soon as each is cancelled.
  private Mono<?> race(TensorStream stream, int count, int size) {
    return Mono.fromRunnable(
            () -> {
              try (Tensor source = relay.allocate(DType.INT32, Shape.of(size))) {
                int[] values = new int[size];
                for (int i = 0; i < count; i++) {
                  Arrays.fill(values, i);
                  Mono<?> put = stream.put(Message.of(source.copyFrom(values)).with("n", "" + i));
                  if (i % 4 == 0) {
                    put.block();
                  } else {
                    var cancel = put.subscribe();
                    for (long end = System.nanoTime() + i * 5_000L; System.nanoTime() < end; ) {
                      Thread.onSpinWait();
                    }
                    cancel.dispose();
                  }
                }
              }
            })
        .subscribeOn(Schedulers.boundedElastic());
  }

  private Tensor numbered(int value) {
    produced.incrementAndGet();
    return relay.allocate(DType.INT32, Shape.of(1), Device.cpu()).copyFrom(new int[] {value});
  }

  private Map<String, String> report(RelayStats stats) {
    // Without the stream that asks.
    long held = stats.streams() - 1L + stats.creditsInUse() + stats.outgoing() + stats.incoming();
    return Map.of("held", "" + (held + stats.tensorBytes()), "produced", "" + produced.get());
  }

  private static Message describe(Message message) {
    try (message) {
      Tensor tensor = message.tensors().getFirst();
      return Message.of()
          .with("seen", tensor.dtype() + " " + tensor.shape() + " " + tensor.device());
    }
  }

  private static int[] numbers(String text) {
    return Arrays.stream(text.split(",", -1)).mapToInt(Integer::parseInt).toArray();
  }
}
