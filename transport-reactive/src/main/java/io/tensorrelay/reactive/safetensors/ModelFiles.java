package io.tensorrelay.reactive.safetensors;

import static io.tensorrelay.reactive.safetensors.SafetensorsException.quote;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.InvalidPathException;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/// The files that make up a model.
///
/// A model is a safetensors file, a `.json` index with every shard in its `weight_map`, or a
/// folder. Of a folder it is its `model.safetensors.index.json`; else its only
/// `*.safetensors.index.json`; else its only `*.safetensors`. A folder with both an index and the
/// single file of the same name is refused, unless the index's shards are all gone.
///
/// @param source the index, or the only file
/// @param weightMap the file of each tensor that the index lists
record ModelFiles(Path source, List<Path> shards, Map<String, Path> weightMap) {
  private static final String FILE_SUFFIX = ".safetensors";
  private static final String INDEX_SUFFIX = ".safetensors.index.json";

  static ModelFiles find(Path model) {
    boolean folder = Files.isDirectory(model);
    Path source = folder ? choose(model) : model;
    String start = Shard.start(source);
    // A header's length has zeros in its upper bytes, and JSON has none.
    if (!source.toString().endsWith(".json") || start.indexOf(0) >= 0) {
      return single(source);
    }
    ModelFiles indexed = readIndex(source);
    ModelFiles files = folder ? indexed.orUnsharded(model) : indexed;
    for (Path shard : files.shards) {
      if (Files.notExists(shard)) {
        throw new SafetensorsException(shard, "missing, but " + source + " lists it as a shard");
      }
    }
    return files;
  }

  private static ModelFiles single(Path file) {
    return new ModelFiles(file, List.of(file), Map.of());
  }

  /// Saving a model in one file leaves the index of an earlier save, and often its shards.
  private ModelFiles orUnsharded(Path folder) {
    String index = String.valueOf(source.getFileName());
    String name = index.substring(0, index.length() - INDEX_SUFFIX.length()) + FILE_SUFFIX;
    Path unsharded = folder.resolve(name);
    if (Files.notExists(unsharded) || shards.contains(source.resolveSibling(name))) {
      return this;
    }
    if (shards.stream().allMatch(Files::notExists)) {
      return single(unsharded);
    }
    throw new SafetensorsException(
        folder,
        "it holds both %s and the shards of %s: name the one you mean"
            .formatted(quote(name), quote(index)));
  }

  private static Path choose(Path folder) {
    List<String> names;
    try (Stream<Path> files = Files.list(folder)) {
      names =
          files
              .map(file -> String.valueOf(file.getFileName()))
              .filter(name -> !name.startsWith("."))
              .sorted()
              .toList();
    } catch (IOException e) {
      throw new SafetensorsException(folder, e);
    }
    if (names.contains("model" + INDEX_SUFFIX)) {
      return folder.resolve("model" + INDEX_SUFFIX);
    }
    for (String suffix : List.of(INDEX_SUFFIX, FILE_SUFFIX)) {
      List<String> found = names.stream().filter(name -> name.endsWith(suffix)).toList();
      if (found.size() > 1) {
        throw new SafetensorsException(
            folder,
            "it holds %d *%s files, such as %s, and no model%s: name the one you mean"
                .formatted(found.size(), suffix, quote(found.getFirst()), INDEX_SUFFIX));
      }
      if (found.size() == 1) {
        return whole(folder, found.getFirst());
      }
    }
    throw new SafetensorsException(folder, "it holds no *" + FILE_SUFFIX + " file and no index");
  }

  /// Refuses what a download that stopped early leaves: one shard of several.
  private static Path whole(Path folder, String name) {
    if (name.matches(".*-[0-9]+-of-(?!0*1\\.)[0-9]+\\.safetensors")) {
      throw new SafetensorsException(
          folder, "it holds only the shard " + quote(name) + ", without the others or an index");
    }
    return folder.resolve(name);
  }

  private static ModelFiles readIndex(Path index) {
    byte[] bytes;
    try {
      if (Files.size(index) > Header.MAX_BYTES) {
        throw new SafetensorsException(index, "too large for a model's index");
      }
      bytes = Files.readAllBytes(index);
    } catch (IOException e) {
      throw new SafetensorsException(index, e);
    }
    Map<String, Path> weightMap = new LinkedHashMap<>();
    Json.readFile(
        index,
        "index",
        bytes,
        json -> {
          json.properties(
              "it",
              property -> {
                if (property.equals("weight_map")) {
                  json.properties(
                      property,
                      name ->
                          weightMap.put(
                              name, shard(index, json.string("the shard of " + quote(name)))));
                } else {
                  json.skip();
                }
              });
          if (weightMap.isEmpty()) {
            throw json.malformed("it has no weight_map that lists tensors");
          }
        });
    List<Path> shards = weightMap.values().stream().distinct().sorted().toList();
    return new ModelFiles(index, shards, weightMap);
  }

  /// Links are not resolved, since in a Hugging Face cache each leads out of the model's folder.
  private static Path shard(Path index, String name) {
    Path relative;
    try {
      relative = index.getFileSystem().getPath(name).normalize();
    } catch (InvalidPathException e) {
      throw new SafetensorsException(index, "the shard " + quote(name) + " is not a file name");
    }
    if (relative.isAbsolute() || relative.startsWith("..")) {
      throw new SafetensorsException(index, "the shard " + quote(name) + " is outside its folder");
    }
    return index.resolveSibling(relative);
  }
}
