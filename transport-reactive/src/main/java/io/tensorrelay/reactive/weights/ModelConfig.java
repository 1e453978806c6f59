package io.tensorrelay.reactive.weights;

import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// What a `config.json` tells of a layer that the names of a push cannot.
///
/// @param fields the plain values at its top
record ModelConfig(Map<String, String> fields) {
  private static final Pattern QUERY =
      Pattern.compile("(model\\.layers\\.[0-9]+\\.self_attn\\.q_proj)\\.q?weight");

  /// It is empty if the model's folder has none.
  static ModelConfig beside(Path model) {
    Path file =
        Files.isDirectory(model)
            ? model.resolve("config.json")
            : model.resolveSibling("config.json");
    try {
      return new ModelConfig(
          Files.exists(file) ? Reply.fieldsOf(Files.readString(file)) : Map.of());
    } catch (IOException e) {
      throw new IllegalArgumentException(file + " cannot be read: " + e, e);
    }
  }

  /// As [Fusions#gapIn], for the last experts and the biases of attention.
  @Nullable String gapIn(List<TensorSpec> tensors) {
    Set<String> names = tensors.stream().map(TensorSpec::name).collect(Collectors.toSet());
    int experts = experts();
    for (TensorSpec spec : tensors) {
      for (String needed : neededBeside(spec.name(), experts)) {
        if (!names.contains(needed)) {
          return Fusions.gap(spec.name(), needed);
        }
      }
    }
    return null;
  }

  private List<String> neededBeside(String name, int experts) {
    Matcher expert = Fusions.EXPERT.matcher(name);
    if (experts > 0 && name.startsWith("model.layers.") && expert.matches()) {
      return List.of(expert.group(1) + (experts - 1) + "." + expert.group(3));
    }
    Matcher query = QUERY.matcher(name);
    // Qwen2 has these biases, and no setting for them.
    boolean biased =
        "true".equals(fields.get("attention_bias")) || "qwen2".equals(fields.get("model_type"));
    return biased && query.matches() ? List.of(query.group(1) + ".bias") : List.of();
  }

  private int experts() {
    return Stream.of("n_routed_experts", "num_local_experts", "num_experts")
        .map(name -> fields.getOrDefault(name, ""))
        .filter(count -> count.matches("[0-9]{1,6}"))
        .mapToInt(Integer::parseInt)
        .findFirst()
        .orElse(0);
  }
}
