package io.tensorrelay.samples.experts;

import java.util.List;
import java.util.function.IntFunction;

/// A toy mixture of experts, with one expert on each rank. Each token goes to two of them.
public record Mixture(int experts) {
  /// The floats in a token.
  public static final int WIDTH = 256;

  /// An expert that a token goes to, and the weight of its answer.
  record Choice(int expert, float weight) {}

  /// Its two experts may be the same.
  List<Choice> route(float[] token) {
    return List.of(
        new Choice(Math.floorMod((int) token[0], experts), 0.75f),
        new Choice(Math.floorMod((int) token[1], experts), 0.25f));
  }

  float[] answer(int expert, float[] token) {
    float[] answer = new float[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
      answer[i] = Math.max(0, token[(i + expert) % WIDTH] * (expert + 1) - token[i]);
    }
    return answer;
  }

  /// The layer's output for a token, from each of its experts' answers.
  float[] combine(float[] token, IntFunction<float[]> answerOf) {
    float[] output = new float[WIDTH];
    for (Choice choice : route(token)) {
      float[] answer = answerOf.apply(choice.expert());
      for (int i = 0; i < WIDTH; i++) {
        output[i] += choice.weight() * answer[i];
      }
    }
    return output;
  }

  /// The same, all computed here.
  public float[] plain(float[] token) {
    return combine(token, expert -> answer(expert, token));
  }
}
