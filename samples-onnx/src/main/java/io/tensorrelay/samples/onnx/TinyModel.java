package io.tensorrelay.samples.onnx;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.stream.IntStream;

/// The ONNX file of `relu(x · first) · second`, with made-up weights.
///
/// Each request of a batch has an input of its own, and the rows are joined after the first layer.
/// With one input for all, the requests would have to be copied together.
final class TinyModel {
  static final int FEATURES = 256;
  static final int HIDDEN = 16;
  static final int CLASSES = 4;
  static final int MAX_BATCH = 8;
  static final String OUTPUT = "scores";

  // From onnx.proto, as are the numbers of the fields below.
  private static final int FLOAT = 1;
  private static final int INT_ATTRIBUTE = 2;
  private static final int IR_VERSION = 8;
  private static final int OPSET = 17;

  private TinyModel() {}

  static String input(int slot) {
    return "features" + slot;
  }

  /// Of either layer.
  static float weight(int row, int column) {
    return ((row * 7 + column * 3) % 11 - 5) / 8f;
  }

  static byte[] toBytes() {
    Proto graph = new Proto();
    List<String> hidden = IntStream.range(0, MAX_BATCH).mapToObj(slot -> "hidden" + slot).toList();
    for (int slot = 0; slot < MAX_BATCH; slot++) {
      graph.add(11, matrix(input(slot), FEATURES)); // input
      graph.add(1, node("MatMul", List.of(input(slot), "first"), hidden.get(slot)));
    }
    Proto alongRows = new Proto().add(1, "axis").add(3, 0).add(20, INT_ATTRIBUTE);
    graph
        .add(1, node("Concat", hidden, "joined").add(5, alongRows))
        .add(1, node("Relu", List.of("joined"), "active"))
        .add(1, node("MatMul", List.of("active", "second"), OUTPUT))
        .add(2, "tiny") // name
        .add(5, weights("first", FEATURES, HIDDEN)) // initializer
        .add(5, weights("second", HIDDEN, CLASSES))
        .add(12, matrix(OUTPUT, CLASSES)); // output
    return new Proto().add(1, IR_VERSION).add(7, graph).add(8, new Proto().add(2, OPSET)).toBytes();
  }

  /// A NodeProto.
  private static Proto node(String operator, List<String> inputs, String output) {
    Proto node = new Proto();
    inputs.forEach(input -> node.add(1, input));
    return node.add(2, output).add(4, operator);
  }

  /// A ValueInfoProto, of any number of rows.
  private static Proto matrix(String name, int columns) {
    Proto shape =
        new Proto().add(1, new Proto().add(2, name + "_rows")).add(1, new Proto().add(1, columns));
    Proto tensor = new Proto().add(1, FLOAT).add(2, shape);
    return new Proto().add(1, name).add(2, new Proto().add(1, tensor));
  }

  /// A TensorProto.
  private static Proto weights(String name, int rows, int columns) {
    ByteBuffer raw =
        ByteBuffer.allocate(rows * columns * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
    for (int i = 0; i < rows * columns; i++) {
      raw.putFloat(weight(i / columns, i % columns));
    }
    return new Proto().add(1, rows).add(1, columns).add(2, FLOAT).add(8, name).add(9, raw.array());
  }
}
