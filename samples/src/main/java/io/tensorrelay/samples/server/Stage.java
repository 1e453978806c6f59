package io.tensorrelay.samples.server;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The model's stages. The server asks the head, and the head asks the decoder, each on a stream
/// named after the request. So demand and cancellation go up that chain, and errors come down it.
public enum Stage {
  /// Emits a hidden state for each token.
  DECODER(1) {
    @Override
    Flux<Tensor> run(Relay relay, String request, Prompt prompt) {
      int[] context = prompt.text().codePoints().toArray();
      return Flux.range(0, prompt.tokens())
          .map(step -> ToyModel.hiddenState(context[step % context.length]))
          .map(hidden -> onHost(relay, DType.FLOAT32, hidden.length).copyFrom(hidden));
    }
  },

  /// Turns each hidden state into its token.
  HEAD(2) {
    @Override
    Flux<Tensor> run(Relay relay, String request, Prompt prompt) {
      return DECODER
          .ask(relay, request, prompt)
          .map(hidden -> {
            try (hidden) {
              int[] token = {ToyModel.token(hidden.toFloatArray())};
              return onHost(relay, DType.INT32, 1).copyFrom(token);
            }
          });
    }
  };

  /// The server is rank 0.
  public static final int WORLD_SIZE = 3;

  private static final String STATS = "stats";

  private final int rank;

  Stage(int rank) {
    this.rank = rank;
  }

  public int rank() {
    return rank;
  }

  abstract Flux<Tensor> run(Relay relay, String request, Prompt prompt);

  /// Runs this stage for every stream that is opened to `relay`.
  public Disposable serve(Relay relay) {
    AtomicLong made = new AtomicLong();
    return relay.serve(stream ->
        stream
            .attributes()
            .flatMap(asked ->
                asked.containsKey(STATS)
                    ? relay.stats().flatMap(stats -> stream.end(describe(stats, 1, made.get())))
                    : answer(relay, stream, Prompt.from(asked), made)));
  }

  private Mono<Void> answer(Relay relay, TensorStream stream, Prompt prompt, AtomicLong made) {
    return stream
        .send(run(relay, stream.name(), prompt).doOnNext(_ -> made.incrementAndGet()))
        .then()
        .doFinally(_ -> RequestLog.stopped(toString(), stream.name()));
  }

  /// What this stage, in its own process, makes of a prompt.
  Flux<Tensor> ask(Relay relay, String request, Prompt prompt) {
    return Flux.using(
        () -> relay.stream(rank, request, prompt.attributes()).landOn(Device.cpu()),
        stream -> stream.receive().doOnCancel(() -> stream.cancel("the client has gone")),
        TensorStream::close);
  }

  /// What this stage holds, and how many tokens it has made.
  Mono<Map<String, String>> askForStats(Relay relay, String request) {
    return Mono.using(
        () -> relay.stream(rank, request, Map.of(STATS, "")), TensorStream::closingAttributes);
  }

  /// Leaves out the streams that are `asking`.
  static Map<String, String> describe(RelayStats stats, int asking, long tokens) {
    return Map.of(
        "credits", Integer.toString(stats.creditsInUse()),
        "transfers", Integer.toString(stats.outgoing() + stats.incoming()),
        "streams", Integer.toString(stats.streams() - asking),
        "bytes", Long.toString(stats.tensorBytes()),
        "tokens", Long.toString(tokens));
  }

  private static Tensor onHost(Relay relay, DType dtype, int length) {
    return relay.allocate(dtype, Shape.of(length), Device.cpu());
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
