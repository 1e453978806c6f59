package io.tensorrelay.reactive.safetensors;

import static io.tensorrelay.reactive.safetensors.SafetensorsException.quote;

import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/// Reads a model's tensors straight into the caller's memory. Thread-safe.
///
/// A problem with the files is a [SafetensorsException], as is one that is overwritten meanwhile.
/// An interrupt ends only the read that it hits.
///
/// A file that is replaced by a rename is read as it was. Shards whose metadata disagree are
/// refused. It accepts what the safetensors library does, except a shape with over 255 dimensions
/// or a dimension of 2^63 or more.
public final class SafetensorsReader implements AutoCloseable {
  private final List<Shard> shards;
  private final Map<String, Place> places = new LinkedHashMap<>();
  private final Manifest manifest;

  private record Place(Shard shard, Header.Entry entry) {}

  private SafetensorsReader(ModelFiles files, List<Shard> shards) {
    this.shards = shards;
    shards.forEach(
        shard -> shard.header().entries().forEach(entry -> add(files, new Place(shard, entry))));
    files
        .weightMap()
        .forEach((name, shard) -> {
          if (!places.containsKey(name)) {
            throw new SafetensorsException(
                shard, "it lacks tensor " + quote(name) + ", which " + files.source() + " lists");
          }
        });
    this.manifest =
        new Manifest(
            places.values().stream().map(place -> place.entry.spec()).toList(), metadata(shards));
  }

  /// Opens a safetensors file, a sharded model's index, or a folder that holds either, and checks
  /// every header against its file.
  public static SafetensorsReader open(Path model) {
    ModelFiles files = ModelFiles.find(model);
    List<Shard> shards = new ArrayList<>();
    try {
      files.shards().forEach(shard -> shards.add(Shard.open(shard)));
      return new SafetensorsReader(files, shards);
    } catch (RuntimeException e) {
      shards.forEach(Shard::close);
      throw e;
    }
  }

  private void add(ModelFiles files, Place place) {
    String name = place.entry.spec().name();
    Path listed = files.weightMap().get(name);
    if (listed != null && !listed.equals(place.shard.path())) {
      return;
    }
    Place other = places.put(name, place);
    if (other != null) {
      throw new SafetensorsException(
          place.shard.path(), "tensor " + quote(name) + " is also in " + other.shard.path());
    }
  }

  private static @Nullable Map<String, String> metadata(List<Shard> shards) {
    Map<String, String> all = null;
    for (Shard shard : shards) {
      Map<String, String> own = shard.header().metadata();
      if (own == null) {
        continue;
      }
      all = all == null ? new LinkedHashMap<>() : all;
      for (Map.Entry<String, String> entry : own.entrySet()) {
        String earlier = all.putIfAbsent(entry.getKey(), entry.getValue());
        if (earlier != null && !earlier.equals(entry.getValue())) {
          throw new SafetensorsException(
              shard.path(),
              "its metadata %s is %s, but %s in an earlier shard: they may be of different checkpoints"
                  .formatted(quote(entry.getKey()), quote(entry.getValue()), quote(earlier)));
        }
      }
    }
    return all;
  }

  /// The tensors in the order of their data, and the metadata of all shards.
  public Manifest manifest() {
    return manifest;
  }

  /// Fills `into`, which is native memory or a byte array, with a tensor's bytes from `offset` on.
  public void read(String name, long offset, MemorySegment into) {
    Place place = place(name, offset, into.byteSize());
    place.shard.read(place.entry.begin() + offset, into);
  }

  /// Fills `into`, on the host or a GPU, with a tensor's bytes from `offset` on.
  public void read(String name, long offset, Tensor into) {
    Place place = place(name, offset, into.byteSize());
    Staging.fill(into, (at, bytes) -> place.shard.read(place.entry.begin() + offset + at, bytes));
  }

  private Place place(String name, long offset, long bytes) {
    Place place = places.get(name);
    if (place == null) {
      throw new IllegalArgumentException("the model has no tensor " + quote(name));
    }
    Objects.checkFromIndexSize(offset, bytes, place.entry.spec().byteSize());
    return place;
  }

  @Override
  public void close() {
    shards.forEach(Shard::close);
  }
}
