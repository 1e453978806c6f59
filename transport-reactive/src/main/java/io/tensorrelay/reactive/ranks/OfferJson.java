package io.tensorrelay.reactive.ranks;

import io.tensorrelay.Offer;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import tools.jackson.core.JacksonException;
import tools.jackson.core.JsonGenerator;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.json.JsonFactory;

/// An [Offer] as JSON, version 1. Unknown fields are ignored.
///
/// ```json
/// {"version": 1, "engine_id": "rank-0", "agent_meta": {"rank": 0, "engine_id": "rank-0"},
///  "transfer_info": {"size": 4096, "device_id": 0, "shape": [2, 1024],
///                    "dtype": "torch.bfloat16", "name": "hidden"},
///  "destination": 1, "epoch": 4503599627370495, "id": 32768, "request_id": "request-42",
///  "attributes": {}}
/// ```
///
/// `device_id` is -1 for the host. For a message that does not hold exactly one tensor,
/// `transfer_info` has `tensors`, a list of objects with `shape`, `dtype` and `name`. The JSON only
/// names an offer: a get is checked against the OFFER frame.
public final class OfferJson {
  private static final int VERSION = 1;
  private static final JsonFactory JSON = new JsonFactory();

  private OfferJson() {}

  public static String write(Offer offer) {
    return write(offer, true);
  }

  /// Writes only the fields that sglang-omni's relay has too.
  public static String writeCommon(Offer offer) {
    return write(offer, false);
  }

  private static String write(Offer offer, boolean whole) {
    StringWriter text = new StringWriter();
    try (JsonGenerator json = JSON.createGenerator(ObjectWriteContext.empty(), text)) {
      json.writeStartObject().writeStringProperty("engine_id", offer.engineId());
      json.writeObjectPropertyStart("agent_meta")
          .writeNumberProperty("rank", offer.source())
          .writeStringProperty("engine_id", offer.engineId())
          .writeEndObject();
      json.writeObjectPropertyStart("transfer_info")
          .writeNumberProperty(
              "size", offer.tensors().stream().mapToLong(TensorSpec::byteSize).sum())
          .writeNumberProperty("device_id", offer.device().index());
      if (offer.tensors().size() == 1) {
        writeSpec(json, offer.spec());
      } else {
        json.writeArrayPropertyStart("tensors");
        offer.tensors().forEach(spec -> writeSpec(json.writeStartObject(), spec).writeEndObject());
        json.writeEndArray();
      }
      json.writeEndObject();
      if (whole) {
        json.writeNumberProperty("version", VERSION)
            .writeNumberProperty("destination", offer.destination())
            .writeNumberProperty("epoch", offer.epoch())
            .writeNumberProperty("id", offer.id())
            .writeStringProperty("request_id", offer.requestId())
            .writeObjectPropertyStart("attributes");
        new TreeMap<>(offer.attributes()).forEach(json::writeStringProperty);
        json.writeEndObject();
      }
      json.writeEndObject();
    }
    return text.toString();
  }

  public static Offer read(String text) {
    return read(text, OfferJson::toOffer);
  }

  /// Reads only the fields that sglang-omni's relay has too, and leaves the others empty.
  public static Offer readCommon(String text) {
    return read(text, OfferJson::toCommon);
  }

  private static Offer read(String text, Function<Map<?, ?>, Offer> convert) {
    try (JsonParser json = JSON.createParser(ObjectReadContext.empty(), text)) {
      json.nextToken();
      Map<?, ?> root = as(Map.class, value(json), "the offer");
      if (json.nextToken() != null) {
        throw new IllegalArgumentException("there is more text after it");
      }
      return convert.apply(root);
    } catch (JacksonException e) {
      throw new IllegalArgumentException(
          "not an offer: " + Limits.printable(e.getOriginalMessage()), e);
    } catch (IllegalArgumentException | ArithmeticException e) {
      throw new IllegalArgumentException(
          "not an offer: " + Limits.printable(String.valueOf(e.getMessage())), e);
    }
  }

  private static Offer toOffer(Map<?, ?> root) {
    long version = field(root, "version", Long.class);
    if (version != VERSION) {
      throw new IllegalArgumentException(
          "its version is " + version + ", and this release reads version " + VERSION);
    }
    Map<?, ?> info = field(root, "transfer_info", Map.class);
    List<?> tensors =
        info.containsKey("tensors") ? field(info, "tensors", List.class) : List.of(info);
    Map<String, String> attributes = new HashMap<>();
    Map<?, ?> written = field(root, "attributes", Map.class);
    written.forEach((key, value) ->
        attributes.put(String.valueOf(key), as(String.class, value, "an attribute")));
    return new Offer(
        field(root, "engine_id", String.class),
        integer(field(root, "agent_meta", Map.class), "rank"),
        integer(root, "destination"),
        field(root, "epoch", Long.class),
        field(root, "id", Long.class),
        field(root, "request_id", String.class),
        tensors.stream().map(tensor -> readSpec(as(Map.class, tensor, "a tensor"))).toList(),
        new Device(integer(info, "device_id")),
        attributes);
  }

  private static Offer toCommon(Map<?, ?> root) {
    Map<?, ?> info = field(root, "transfer_info", Map.class);
    TensorSpec spec = readSpec(info, "");
    if (spec.byteSize() != field(info, "size", Long.class)) {
      throw new IllegalArgumentException("its size is not that of " + spec);
    }
    int source = integer(field(root, "agent_meta", Map.class), "rank");
    return new Offer(
        field(root, "engine_id", String.class),
        source,
        0,
        0,
        0,
        "",
        List.of(spec),
        new Device(integer(info, "device_id")),
        Map.of());
  }

  private static JsonGenerator writeSpec(JsonGenerator json, TensorSpec spec) {
    long[] dims = spec.shape().toArray();
    return json.writeName("shape")
        .writeArray(dims, 0, dims.length)
        .writeStringProperty("dtype", "torch." + spec.dtype())
        .writeStringProperty("name", spec.name());
  }

  private static TensorSpec readSpec(Map<?, ?> tensor) {
    return readSpec(tensor, field(tensor, "name", String.class));
  }

  private static TensorSpec readSpec(Map<?, ?> tensor, String name) {
    List<?> dims = field(tensor, "shape", List.class);
    return new TensorSpec(
        name,
        DType.parse(field(tensor, "dtype", String.class)),
        Shape.of(dims.stream().mapToLong(dim -> as(Long.class, dim, "a dimension")).toArray()));
  }

  private static int integer(Map<?, ?> object, String name) {
    return Math.toIntExact(field(object, name, Long.class));
  }

  private static <T> T field(Map<?, ?> object, String name, Class<T> type) {
    return as(type, object.get(name), "'" + name + "'");
  }

  private static <T> T as(Class<T> type, @Nullable Object value, String what) {
    if (value == null || !type.isInstance(value)) {
      throw new IllegalArgumentException(
          what + (value == null ? " is missing" : " has the wrong type"));
    }
    return type.cast(value);
  }

  /// The value at the parser's token, as maps, lists, strings and longs. Anything else is a token.
  private static @Nullable Object value(JsonParser json) {
    JsonToken token = json.currentToken();
    if (token == JsonToken.START_OBJECT) {
      Map<String, @Nullable Object> object = new HashMap<>();
      for (String name; (name = json.nextName()) != null; ) {
        json.nextToken();
        object.put(name, value(json));
      }
      return object;
    }
    if (token == JsonToken.START_ARRAY) {
      List<@Nullable Object> array = new ArrayList<>();
      while (json.nextToken() != JsonToken.END_ARRAY) {
        array.add(value(json));
      }
      return array;
    }
    if (token == JsonToken.VALUE_NUMBER_INT) {
      return json.getLongValue();
    }
    return token == JsonToken.VALUE_STRING ? json.getString() : token;
  }
}
