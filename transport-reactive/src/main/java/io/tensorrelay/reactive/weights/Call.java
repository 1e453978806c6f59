package io.tensorrelay.reactive.weights;

import java.io.StringWriter;
import java.util.function.Consumer;
import tools.jackson.core.JsonGenerator;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.json.JsonFactory;

/// A request, for any server.
record Call(String method, String path, String body) {
  static final JsonFactory JSON = new JsonFactory();

  static Call get(String path) {
    return new Call("GET", path, "");
  }

  static Call post(String path) {
    return post(path, _ -> {});
  }

  static Call post(String path, Consumer<JsonGenerator> properties) {
    return new Call("POST", path, json(properties));
  }

  static String json(Consumer<JsonGenerator> properties) {
    StringWriter text = new StringWriter();
    try (JsonGenerator json = JSON.createGenerator(ObjectWriteContext.empty(), text)) {
      json.writeStartObject();
      properties.accept(json);
      json.writeEndObject();
    }
    return text.toString();
  }

  @Override
  public String toString() {
    return method + " " + path;
  }
}
