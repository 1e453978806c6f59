package io.tensorrelay.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.tensor.TensorFactory;
import io.tensorrelay.tensor.TensorSpec;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Schedulers;

/// A model as the requests of a call: a message for each tensor, under its name.
///
/// What cannot travel like that goes under a stand-in name, by which [ReplyFile] knows it again: a
/// tensor with a name that a message cannot carry, and the [Piece]s of one that no server would
/// take whole.
final class ModelRequests implements AutoCloseable {
  /// The largest message that a server takes by default.
  static final long MAX_WHOLE_BYTES = 4L << 30;

  private static final int MAX_NAME_BYTES = 1024;
  private static final String STAND_IN = "tensor-relay.";

  private final SafetensorsReader reader;
  private final Message values;
  private final Map<String, Piece> pieces = new LinkedHashMap<>();

  /// Every request also holds `values`.
  ModelRequests(Path model, Message values, long maxWholeBytes) {
    this.reader = SafetensorsReader.open(model);
    this.values = values;
    for (TensorSpec spec : reader.manifest().tensors()) {
      if (spec.byteSize() > maxWholeBytes) {
        Piece.split(spec).forEach(piece -> pieces.put(STAND_IN + pieces.size(), piece));
      } else {
        pieces.put(
            canTravel(spec.name()) ? spec.name() : STAND_IN + pieces.size(),
            new Piece(spec, 0, spec.byteSize()));
      }
    }
  }

  private boolean canTravel(String name) {
    return !name.isEmpty()
        && !name.startsWith(":")
        && !name.startsWith(STAND_IN)
        && !values.has(name)
        && name.getBytes(UTF_8).length <= MAX_NAME_BYTES;
  }

  /// Reads each tensor when the server has demand for it.
  Flux<Message> messages(TensorFactory pool) {
    return Flux.fromIterable(pieces.keySet())
        .map(name -> values.with(name, requireNonNull(pieces.get(name)).load(reader, pool)))
        .subscribeOn(Schedulers.boundedElastic());
  }

  /// What has travelled under this name, or null unless that is a stand-in.
  @Nullable Piece standsFor(String name) {
    return name.startsWith(STAND_IN) ? pieces.get(name) : null;
  }

  @Nullable Map<String, String> metadata() {
    return reader.manifest().metadata();
  }

  @Override
  public void close() {
    reader.close();
  }
}
