package io.tensorrelay.reactive.weights;

import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.stream.Stream;
import tools.jackson.core.JacksonException;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;

/// A server's answer.
///
/// @param fields the plain values at the top of the body, if that is a JSON object
record Reply(int status, String body, Map<String, String> fields) {
  private static final int MAX_QUOTED = 400;

  static Reply of(int status, String body) {
    return new Reply(status, body, fieldsOf(body));
  }

  static Map<String, String> fieldsOf(String body) {
    Map<String, String> fields = new HashMap<>();
    try (JsonParser json = Call.JSON.createParser(ObjectReadContext.empty(), body)) {
      if (json.nextToken() == JsonToken.START_OBJECT) {
        for (String name = json.nextName(); name != null; name = json.nextName()) {
          JsonToken value = json.nextToken();
          if (value.isScalarValue() && value != JsonToken.VALUE_NULL) {
            fields.put(name, json.getString());
          }
          json.skipChildren();
        }
      }
    } catch (JacksonException e) {
      // Some endpoints answer in prose, and what came before the fault still counts.
    }
    return fields;
  }

  boolean isSuccess() {
    return status / 100 == 2 && !"false".equals(fields.get("success"));
  }

  /// Whether the server has no such endpoint.
  boolean isAbsent() {
    return status == 404;
  }

  boolean isSet(String name) {
    return !Set.of("", "false").contains(fields.getOrDefault(name, ""));
  }

  /// A field that counts GPUs.
  int count(String name) {
    String value = fields.getOrDefault(name, "");
    if (!value.matches("[1-9][0-9]{0,3}")) {
      throw new IllegalArgumentException("the reply has no usable " + name + ": " + excerpt());
    }
    return Integer.parseInt(value);
  }

  private String excerpt() {
    String text =
        Stream.of("message", "detail", "error")
            .map(fields::get)
            .filter(Objects::nonNull)
            .findFirst()
            .orElse(body)
            .replaceAll("[\\s\\p{Cc}]+", " ")
            .strip();
    return text.length() > MAX_QUOTED ? text.substring(0, MAX_QUOTED) + "..." : text;
  }

  @Override
  public String toString() {
    return "HTTP " + status + (body.isBlank() ? "" : ": " + excerpt());
  }
}
