package io.tensorrelay.samples.onnx;

import static io.tensorrelay.samples.onnx.TinyModel.CLASSES;
import static io.tensorrelay.samples.onnx.TinyModel.FEATURES;
import static io.tensorrelay.samples.onnx.TinyModel.HIDDEN;
import static io.tensorrelay.samples.onnx.TinyModel.MAX_BATCH;
import static org.assertj.core.api.Assertions.assertThat;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtException;
import io.tensorrelay.Message;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Signal;

class ScorerTest {
  @AutoClose private final Scorer scorer = new Scorer();

  ScorerTest() throws OrtException {}

  @Test
  void eachCallOfABatchGetsItsOwnScores() {
    List<Message> requests =
        IntStream.of(1, 3, 0, 2, 700, 1, 5, 4).mapToObj(ScorerTest::request).toList();

    List<Signal<Message>> replies = callAsOneBatch(requests);

    for (int i = 0; i < MAX_BATCH; i++) {
      assertScores(requests.get(i), replies.get(i).get());
    }
  }

  @Test
  void onlyTheCallWithAWrongTensorFails() {
    List<Message> requests = new ArrayList<>();
    requests.add(
        Message.of("features", Tensor.of(new int[FEATURES]).reshape(Shape.of(1, FEATURES))));
    requests.add(Message.of("features", Tensor.of(new float[FEATURES])));
    IntStream.range(2, MAX_BATCH).forEach(rows -> requests.add(request(rows)));

    List<Signal<Message>> replies = callAsOneBatch(requests);

    assertThat(replies.subList(0, 2))
        .allSatisfy(
            reply -> assertThat(reply.getThrowable()).hasMessageStartingWith("INVALID_ARGUMENT"));
    for (int i = 2; i < MAX_BATCH; i++) {
      assertScores(requests.get(i), replies.get(i).get());
    }
  }

  @Test
  void aBatchWithoutRowsHasNoScores() throws OrtException {
    assertScores(request(0), scorer.score(List.of(request(0))).getFirst());
  }

  @Test
  void theRuntimeSeesATensorsOwnMemory() throws OrtException {
    Tensor tensor = Tensor.of(new float[] {1, 2});

    try (OnnxTensor view = scorer.view(tensor)) {
      tensor.copyFrom(new float[] {3, 4});

      assertThat(view.ownsBuffer()).isFalse();
      assertThat((float[]) view.getValue()).containsExactly(3, 4);
    }
  }

  @Test
  void theRepliesAreSlicesOfOneOutput() throws OrtException {
    List<Message> replies = scorer.score(List.of(request(3), request(2)));

    Tensor first = replies.get(0).tensor("scores");
    assertThat(replies.get(1).tensor("scores").address())
        .isEqualTo(first.address() + first.byteSize());
    assertScores(request(2), replies.get(1));
  }

  /// The delay is so long that only a full batch runs.
  private List<Signal<Message>> callAsOneBatch(List<Message> requests) {
    try (TensorServer server =
            TensorServer.builder()
                .route("score", scorer.route(Duration.ofHours(1)))
                .start()
                .block();
        TensorClient client = TensorClient.to("127.0.0.1:" + server.address().getPort())) {
      return Flux.fromIterable(requests)
          .flatMapSequential(request -> client.route("score").call(request).materialize())
          .collectList()
          .block();
    }
  }

  /// Small integers, so that every sum is exact in any order.
  private static Message request(int rows) {
    Random random = new Random(rows);
    float[] values = new float[rows * FEATURES];
    for (int i = 0; i < values.length; i++) {
      values[i] = random.nextInt(-4, 5);
    }
    return Message.of("features", Tensor.of(values).reshape(Shape.of(rows, FEATURES)));
  }

  private static void assertScores(Message request, Message reply) {
    float[] features = request.tensor("features").toFloatArray();
    float[] hidden = layer(features, FEATURES, HIDDEN);
    for (int i = 0; i < hidden.length; i++) {
      hidden[i] = Math.max(0, hidden[i]);
    }
    Tensor scores = reply.tensor("scores");
    assertThat(scores.shape()).isEqualTo(Shape.of(features.length / FEATURES, CLASSES));
    assertThat(scores.toFloatArray()).containsExactly(layer(hidden, HIDDEN, CLASSES));
  }

  private static float[] layer(float[] in, int width, int columns) {
    float[] out = new float[in.length / width * columns];
    for (int i = 0; i < out.length; i++) {
      for (int k = 0; k < width; k++) {
        out[i] += in[i / columns * width + k] * TinyModel.weight(k, i % columns);
      }
    }
    return out;
  }
}
