package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.json.JsonFactory;

/// A line of `call --json`.
record CallLine(String status, long messages, String server, String description) {
  static CallLine parse(String line) {
    Map<String, String> members = new HashMap<>();
    try (JsonParser json = new JsonFactory().createParser(ObjectReadContext.empty(), line)) {
      assertThat(json.nextToken()).isEqualTo(JsonToken.START_OBJECT);
      while (json.nextToken() == JsonToken.PROPERTY_NAME) {
        json.nextToken();
        members.put(json.currentName(), json.getValueAsString());
        json.skipChildren();
      }
    }
    assertThat(members)
        .containsOnlyKeys("status", "messages", "server", "description", "elapsed_ms", "trailers");
    return new CallLine(
        members.get("status"),
        Long.parseLong(members.get("messages")),
        members.get("server"),
        members.get("description"));
  }

  /// Runs `call --json`, whose exit code must agree with its lines.
  static List<CallLine> of(Object... arguments) throws Exception {
    try (Cli call =
        new Cli(Stream.concat(Stream.of("call", "--json"), Stream.of(arguments)).toArray())) {
      List<CallLine> lines = call.out().lines().map(CallLine::parse).toList();
      assertThat(call.err()).isEmpty();
      assertThat(call.process().waitFor())
          .isEqualTo(lines.stream().allMatch(CallLine::isOk) ? 0 : 1);
      return lines;
    }
  }

  static CallLine ok(long messages, String server) {
    return new CallLine("OK", messages, server, "");
  }

  boolean isOk() {
    return status.equals("OK");
  }
}
