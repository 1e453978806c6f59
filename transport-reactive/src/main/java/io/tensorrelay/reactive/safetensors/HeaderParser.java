package io.tensorrelay.reactive.safetensors;

import static io.tensorrelay.reactive.safetensors.SafetensorsException.quote;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import tools.jackson.core.JsonToken;

/// Reads a header, and checks it as the safetensors library does.
final class HeaderParser {
  private static final Map<String, DType> DTYPES =
      Arrays.stream(DType.values()).collect(Collectors.toMap(DType::safetensorsName, type -> type));
  private static final List<String> FIELDS = List.of("dtype", "shape", "data_offsets");

  /// As in the library, the last of several entries with one name wins.
  private final Map<String, Declared> tensors = new LinkedHashMap<>();

  private @Nullable Map<String, String> metadata;
  private boolean sawMetadata;

  /// An entry as the file has it, not yet checked.
  private static final class Declared {
    private @Nullable DType dtype;
    private long @Nullable [] shape;
    private long @Nullable [] offsets;
  }

  private HeaderParser() {}

  static Header parse(Object file, byte[] bytes) {
    HeaderParser parser = new HeaderParser();
    List<Header.Entry> entries = new ArrayList<>();
    Json.read(
        file,
        "header",
        bytes,
        json -> {
          json.properties("it", name -> parser.readProperty(json, name));
          parser.tensors.forEach((name, declared) -> entries.add(check(json, name, declared)));
          entries.sort(
              Comparator.comparingLong(Header.Entry::begin).thenComparingLong(Header.Entry::end));
          checkContiguous(json, entries);
        });
    return new Header(entries, parser.metadata);
  }

  private void readProperty(Json json, String name) {
    if (!name.equals(Header.METADATA)) {
      tensors.put(name, readTensor(json, "tensor " + quote(name)));
      return;
    }
    if (sawMetadata) {
      throw json.malformed("it has " + Header.METADATA + " twice");
    }
    sawMetadata = true;
    if (!json.is(JsonToken.VALUE_NULL)) {
      Map<String, String> read = new LinkedHashMap<>();
      json.properties(name, key -> read.put(key, json.string(name + " " + quote(key))));
      metadata = read;
    }
  }

  private static Declared readTensor(Json json, String tensor) {
    Declared declared = new Declared();
    if (json.is(JsonToken.START_ARRAY)) {
      // The library's parser also takes the three fields as a list.
      for (int i = 0; json.advance(); i++) {
        if (i == FIELDS.size()) {
          throw json.malformed(tensor + " is not an object");
        }
        readField(json, tensor, FIELDS.get(i), declared);
      }
      return declared;
    }
    Set<String> seen = new HashSet<>();
    json.properties(
        tensor,
        field -> {
          if (FIELDS.contains(field) && !seen.add(field)) {
            throw json.malformed(tensor + " has " + field + " twice");
          }
          readField(json, tensor, field, declared);
        });
    return declared;
  }

  private static void readField(Json json, String tensor, String field, Declared into) {
    String what = "the " + field + " of " + tensor;
    switch (field) {
      case "dtype" -> into.dtype = readDType(json, what);
      case "shape" -> into.shape = json.sizes(what, Shape.MAX_RANK);
      case "data_offsets" -> into.offsets = json.sizes(what, 2);
      default -> json.skip();
    }
  }

  private static DType readDType(Json json, String what) {
    List<String> names = new ArrayList<>();
    if (json.is(JsonToken.START_OBJECT)) {
      // The library's parser also takes {"F32": null}.
      json.properties(
          what,
          name -> {
            names.add(json.is(JsonToken.VALUE_NULL) ? name : "");
            json.skip();
          });
    } else {
      names.add(json.string(what));
    }
    String name = String.join(",", names);
    DType dtype = DTYPES.get(name);
    if (dtype == null) {
      throw json.malformed(what + " is unknown: " + quote(name));
    }
    return dtype;
  }

  private static Header.Entry check(Json json, String name, Declared declared) {
    String tensor = "tensor " + quote(name);
    long[] offsets = declared.offsets;
    if (declared.dtype == null || declared.shape == null || offsets == null || offsets.length < 2) {
      throw json.malformed(tensor + " needs a dtype, a shape and two data_offsets");
    }
    TensorSpec spec;
    try {
      spec = new TensorSpec(name, declared.dtype, Shape.of(declared.shape));
    } catch (IllegalArgumentException e) {
      throw json.malformed(tensor + ": " + e.getMessage());
    }
    if (offsets[1] - offsets[0] != spec.byteSize()) {
      throw json.malformed(
          "%s is %s%s, which takes %d bytes, but its data_offsets are %s"
              .formatted(
                  tensor, spec.dtype(), spec.shape(), spec.byteSize(), Arrays.toString(offsets)));
    }
    return new Header.Entry(spec, offsets[0]);
  }

  private static void checkContiguous(Json json, List<Header.Entry> entries) {
    long end = 0;
    String previous = "";
    for (Header.Entry entry : entries) {
      String name = entry.spec().name();
      if (entry.begin() < end) {
        throw json.malformed("tensors " + quote(previous) + " and " + quote(name) + " overlap");
      }
      if (entry.begin() > end) {
        throw json.malformed(
            "there is a gap of " + (entry.begin() - end) + " bytes before tensor " + quote(name));
      }
      end = entry.end();
      previous = name;
    }
  }
}
