package io.tensorrelay.samples.server;

/// A model that repeats its prompt, so that any client can check its answer. A token is a code
/// point, and component `i` of a hidden state is positive if bit `i % 32` of its token is set.
final class ToyModel {
  static final int WIDTH = 256;

  private ToyModel() {}

  static float[] hiddenState(int token) {
    float[] hidden = new float[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
      hidden[i] = ((token >>> (i % Integer.SIZE)) & 1) == 1 ? 1 : -1;
    }
    return hidden;
  }

  static int token(float[] hidden) {
    float[] logits = new float[Integer.SIZE];
    for (int i = 0; i < hidden.length; i++) {
      logits[i % Integer.SIZE] += hidden[i];
    }
    int token = 0;
    for (int bit = 0; bit < Integer.SIZE; bit++) {
      token |= (logits[bit] > 0 ? 1 : 0) << bit;
    }
    return token;
  }
}
