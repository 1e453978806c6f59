package io.tensorrelay.samples.onnx;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtSession;
import io.tensorrelay.Message;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.Status;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/// Runs [TinyModel] once for each batch. ONNX Runtime reads each request where it has landed, and
/// writes into one tensor whose slices are the replies.
final class Scorer implements AutoCloseable {
  static final int MAX_ROWS = 65_536;

  private static final Tensor NO_ROWS =
      Tensor.zeros(DType.FLOAT32, Shape.of(0, TinyModel.FEATURES));

  private final OrtEnvironment runtime = OrtEnvironment.getEnvironment();
  private final OrtSession session;

  Scorer() throws OrtException {
    runtime.setTelemetry(false);
    try (OrtSession.SessionOptions options = new OrtSession.SessionOptions()) {
      // Its idle threads would spin, on the cores that the server's thread needs.
      options.addConfigEntry("session.intra_op.allow_spinning", "0");
      session = runtime.createSession(TinyModel.toBytes(), options);
    }
  }

  /// Takes `features` of float32\[rows, 256\], and replies with `scores` of float32\[rows, 4\].
  Route route(Duration maxDelay) {
    return Route.batched(TinyModel.MAX_BATCH, maxDelay, this::score);
  }

  List<Message> score(List<Message> requests) throws OrtException {
    List<Tensor> features = requests.stream().map(Scorer::featuresOf).toList();
    long rows = features.stream().mapToLong(Scorer::rows).sum();
    Tensor scores = Tensor.zeros(DType.FLOAT32, Shape.of(rows, TinyModel.CLASSES));
    run(features, scores);

    List<Message> replies = new ArrayList<>();
    long from = 0;
    for (Tensor request : features) {
      replies.add(Message.of("scores", scores.slice(from, from + rows(request))));
      from += rows(request);
    }
    return replies;
  }

  private void run(List<Tensor> features, Tensor scores) throws OrtException {
    Map<String, OnnxTensor> inputs = new HashMap<>();
    try (OnnxTensor output = view(scores)) {
      for (int slot = 0; slot < TinyModel.MAX_BATCH; slot++) {
        inputs.put(
            TinyModel.input(slot), view(slot < features.size() ? features.get(slot) : NO_ROWS));
      }
      // An output that is given is written in place.
      session.run(inputs, Map.of(TinyModel.OUTPUT, output)).close();
    } finally {
      inputs.values().forEach(OnnxTensor::close);
    }
  }

  /// The same memory, for ONNX Runtime, which copies a buffer only if it is not direct. The view
  /// keeps a plain tensor's memory from the collector.
  OnnxTensor view(Tensor tensor) throws OrtException {
    return OnnxTensor.createTensor(
        runtime,
        tensor.segment().asByteBuffer().order(ByteOrder.nativeOrder()).asFloatBuffer(),
        tensor.shape().toArray());
  }

  /// When this throws, the route runs each request alone, so only the bad one fails.
  private static Tensor featuresOf(Message request) {
    Tensor features = request.tensor("features");
    long[] shape = features.shape().toArray();
    if (features.dtype() != DType.FLOAT32
        || shape.length != 2
        || shape[0] > MAX_ROWS
        || shape[1] != TinyModel.FEATURES) {
      throw Status.INVALID_ARGUMENT.error(
          "it takes up to float32[%d, %d], and got %s"
              .formatted(MAX_ROWS, TinyModel.FEATURES, features.spec()));
    }
    return features;
  }

  private static long rows(Tensor matrix) {
    return matrix.shape().dim(0);
  }

  @Override
  public void close() throws OrtException {
    session.close();
  }
}
