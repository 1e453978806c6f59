package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.InferenceEngine.SGLANG;
import static io.tensorrelay.reactive.weights.InferenceEngine.VLLM;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Knows by their names which tensors of a checkpoint a server's loader makes into one.
///
/// SGLang fuses only what comes in one request, and drops the rest without an error. vLLM rebuilds
/// a layer from uninitialised memory as soon as it gets any part of it.
final class Fusions {
  /// Sibling modules that become one.
  ///
  /// @param engines those that go wrong if only some of them come
  /// @param variants the parts that some architectures have without the others
  private record Fusion(
      List<String> parts, Set<InferenceEngine> engines, Set<List<String>> variants) {}

  private static final List<Fusion> FUSIONS =
      List.of(
          new Fusion(
              List.of("q_a_proj", "kv_a_proj_with_mqa"),
              Set.of(SGLANG, VLLM),
              Set.of(List.of("kv_a_proj_with_mqa"))),
          new Fusion(
              List.of("indexer.wk", "indexer.weights_proj"),
              Set.of(SGLANG, VLLM),
              Set.of(List.of("indexer.weights_proj"))),
          new Fusion(List.of("compressor.wkv", "compressor.wgate"), Set.of(SGLANG, VLLM), Set.of()),
          new Fusion(
              List.of("wq_a", "wkv"),
              Set.of(SGLANG, VLLM),
              Set.of(List.of("wq_a"), List.of("wkv"))),
          new Fusion(
              List.of("q_proj", "k_proj", "v_proj"),
              Set.of(VLLM),
              Set.of(List.of("q_proj"), List.of("q_proj", "k_proj"))),
          new Fusion(List.of("wq", "wk", "wv"), Set.of(VLLM), Set.of(List.of("wq"))),
          new Fusion(
              List.of("gate_proj", "up_proj"),
              Set.of(VLLM),
              Set.of(List.of("gate_proj"), List.of("up_proj"))),
          new Fusion(List.of("w1", "w3"), Set.of(VLLM), Set.of(List.of("w1"))));

  /// What follows a module's name in the names of its weight, bias and scales.
  private static final Pattern PARAMETER =
      Pattern.compile(
          "(\\.(q?weight|bias|qzeros|g_idx|scales?|(input|output|act|pre_quant)_(global_)?(scale|zero_point))([._].*)?"
              + "|_(blocks|scales?|scale_inv|bias))$");

  private static final Pattern LAYER = Pattern.compile("^.*?\\.[0-9]+\\.");
  static final Pattern EXPERT = Pattern.compile("^(.*\\.experts\\.)([0-9]{1,6})\\.(.*)$");

  /// A module, as a part of a fusion under `parent`.
  private record Place(String parent, Fusion fusion) {}

  private Fusions() {}

  /// Groups the tensors that must share a request, each group where its first tensor was.
  static List<List<TensorSpec>> bundle(List<TensorSpec> tensors) {
    Map<Object, List<TensorSpec>> bundles = new LinkedHashMap<>();
    for (TensorSpec spec : tensors) {
      String module = moduleOf(spec);
      bundles
          .computeIfAbsent(requireNonNullElse(placeOf(module), module), _ -> new ArrayList<>())
          .add(spec);
    }
    return List.copyOf(bundles.values());
  }

  /// Says what a model lacks that the engine needs beside what it has, or null if nothing shows.
  static @Nullable String gapIn(List<TensorSpec> tensors, InferenceEngine engine) {
    // A layer that has its norms is taken for a whole one, of whatever architecture.
    Set<String> whole =
        tensors.stream()
            .map(TensorSpec::name)
            .filter(name -> name.contains("norm") || name.contains(".ln"))
            .map(Fusions::layerOf)
            .collect(Collectors.toSet());
    for (List<TensorSpec> bundle : bundle(tensors)) {
      boolean inWholeLayer = whole.contains(layerOf(bundle.getFirst().name()));
      String gap = missingPart(bundle, engine, inWholeLayer);
      if (gap == null && engine == VLLM && !inWholeLayer) {
        gap = missingParameter(bundle);
      }
      if (gap != null) {
        return gap;
      }
    }
    return engine == VLLM ? missingExpert(tensors) : null;
  }

  private static @Nullable String missingPart(
      List<TensorSpec> bundle, InferenceEngine engine, boolean inWholeLayer) {
    Place place = placeOf(moduleOf(bundle.getFirst()));
    if (place == null || !place.fusion.engines.contains(engine)) {
      return null;
    }
    Set<String> modules = bundle.stream().map(Fusions::moduleOf).collect(Collectors.toSet());
    List<String> absent = new ArrayList<>(place.fusion.parts);
    List<String> present =
        absent.stream().filter(part -> modules.contains(place.parent + part)).toList();
    absent.removeAll(present);
    return absent.isEmpty() || (inWholeLayer && place.fusion.variants.contains(present))
        ? null
        : gap(place.parent + present.getFirst(), place.parent + absent.getFirst());
  }

  private static @Nullable String missingParameter(List<TensorSpec> bundle) {
    Set<String> names = bundle.stream().map(TensorSpec::name).collect(Collectors.toSet());
    for (TensorSpec spec : bundle) {
      String module = moduleOf(spec);
      String weight = module + ".weight";
      boolean serves =
          spec.name().equals(module + ".bias") || spec.name().startsWith(weight + "_scale");
      if (serves
          && Stream.of(weight, weight + "_packed", module + ".qweight").noneMatch(names::contains)
          && !layerOf(weight).isEmpty()) {
        return gap(spec.name(), weight);
      }
      boolean scaled = spec.dtype() == DType.FLOAT8_E4M3 && spec.name().equals(weight);
      if (scaled
          && names.stream()
              .noneMatch(name -> name.startsWith(module + ".") && name.contains("scale"))) {
        return gap(weight, weight + "_scale");
      }
    }
    return null;
  }

  /// A layer's experts become one tensor.
  private static @Nullable String missingExpert(List<TensorSpec> tensors) {
    Set<String> names = tensors.stream().map(TensorSpec::name).collect(Collectors.toSet());
    for (TensorSpec spec : tensors) {
      Matcher expert = EXPERT.matcher(spec.name());
      if (expert.matches()
          && expert.group(3).endsWith(".weight")
          && Integer.parseInt(expert.group(2)) > 0) {
        String before =
            expert.group(1) + (Integer.parseInt(expert.group(2)) - 1) + "." + expert.group(3);
        if (!names.contains(before)) {
          return gap(spec.name(), before);
        }
      }
    }
    return null;
  }

  static String gap(String present, String absent) {
    return Limits.printable("'" + present + "' without '" + absent + "'");
  }

  private static String moduleOf(TensorSpec spec) {
    return PARAMETER.matcher(spec.name()).replaceFirst("");
  }

  private static String layerOf(String name) {
    Matcher layer = LAYER.matcher(name);
    return layer.find() ? layer.group() : "";
  }

  private static @Nullable Place placeOf(String module) {
    for (Fusion fusion : FUSIONS) {
      for (String part : fusion.parts) {
        if (module.equals(part) || module.endsWith("." + part)) {
          return new Place(module.substring(0, module.length() - part.length()), fusion);
        }
      }
    }
    return null;
  }
}
