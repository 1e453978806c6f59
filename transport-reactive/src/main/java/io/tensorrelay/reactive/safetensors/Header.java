package io.tensorrelay.reactive.safetensors;

import io.tensorrelay.tensor.TensorSpec;
import java.io.ByteArrayOutputStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import tools.jackson.core.JsonGenerator;

/// A file's header. Its entries are in the order of their data, which they cover without a gap.
record Header(List<Entry> entries, @Nullable Map<String, String> metadata) {
  static final String METADATA = "__metadata__";

  /// The limit of the safetensors library.
  static final int MAX_BYTES = 100_000_000;

  /// A tensor, and where it starts within the data.
  record Entry(TensorSpec spec, long begin) {
    long end() {
      return begin + spec.byteSize();
    }
  }

  static Header of(Manifest manifest) {
    List<Entry> entries = new ArrayList<>();
    long offset = 0;
    for (TensorSpec spec : manifest.tensors()) {
      entries.add(new Entry(spec, offset));
      offset = Math.addExact(offset, spec.byteSize());
    }
    return new Header(entries, manifest.metadata());
  }

  Manifest manifest() {
    return new Manifest(entries.stream().map(Entry::spec).toList(), metadata);
  }

  long dataBytes() {
    return entries.isEmpty() ? 0 : entries.getLast().end();
  }

  byte[] toJson() {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (JsonGenerator json = Json.generator(bytes)) {
      json.writeStartObject();
      if (metadata != null) {
        json.writeObjectPropertyStart(METADATA);
        metadata.forEach(json::writeStringProperty);
        json.writeEndObject();
      }
      for (Entry entry : entries) {
        long[] shape = entry.spec().shape().toArray();
        json.writeObjectPropertyStart(entry.spec().name());
        json.writeStringProperty("dtype", entry.spec().dtype().safetensorsName());
        json.writeName("shape").writeArray(shape, 0, shape.length);
        json.writeName("data_offsets").writeArray(new long[] {entry.begin(), entry.end()}, 0, 2);
        json.writeEndObject();
      }
      json.writeEndObject();
    }
    return bytes.toByteArray();
  }
}
