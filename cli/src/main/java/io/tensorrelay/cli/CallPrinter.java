package io.tensorrelay.cli;

import io.tensorrelay.Message;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.Health;
import java.io.StringWriter;
import java.util.Locale;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import reactor.core.publisher.Mono;
import tools.jackson.core.JsonGenerator;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.json.JsonFactory;
import tools.jackson.core.json.JsonWriteFeature;

/// Prints what `call` finds, as text or as lines of JSON. Thread-safe.
///
/// Lines are written in order on a thread of their own, so a full pipe holds up the calls and not
/// the client's thread.
final class CallPrinter implements AutoCloseable {
  private static final JsonFactory JSON =
      JsonFactory.builder().enable(JsonWriteFeature.ESCAPE_NON_ASCII).build();

  private final ExecutorService writer = Executors.newSingleThreadExecutor();
  private final boolean json;
  private final boolean numbered;

  /// If `numbered`, each line of text says which call it is of.
  CallPrinter(boolean json, boolean numbered) {
    this.json = json;
    this.numbered = numbered;
  }

  Mono<Void> reply(int call, Message reply) {
    return json ? Mono.empty() : print(prefix(call) + reply.preview());
  }

  Mono<Void> end(int call, CallResult result, long messages) {
    double elapsedMs = Math.round(result.elapsed().toNanos() / 1e3) / 1e3;
    if (json) {
      return print(
          object(line -> {
            line.writeStringProperty("status", result.status().name())
                .writeNumberProperty("messages", messages);
            writeOrNull(line, "server", result.server());
            line.writeStringProperty("description", result.description())
                .writeNumberProperty("elapsed_ms", elapsedMs)
                .writeObjectPropertyStart("trailers");
            new TreeMap<>(result.trailers()).forEach(line::writeStringProperty);
            line.writeEndObject();
          }));
    }
    return print(
        String.format(
            Locale.ROOT,
            "%s%s%s (%d message%s%s in %.1f ms)%s",
            prefix(call),
            result.status(),
            result.description().isEmpty() ? "" : ": " + result.description(),
            messages,
            messages == 1 ? "" : "s",
            result.server().isEmpty() ? "" : " from " + result.server(),
            elapsedMs,
            result.trailers().isEmpty() ? "" : " " + new TreeMap<>(result.trailers())));
  }

  Mono<Void> health(Health health) {
    if (json) {
      return print(
          object(line -> {
            line.writeStringProperty("address", health.address());
            writeOrNull(line, "server", health.server());
            line.writeBooleanProperty("ready", health.isReady())
                .writeStringProperty("problem", health.problem());
          }));
    }
    return print(
        health.address()
            + (health.server().isEmpty() ? "" : " (" + health.server() + ")")
            + ": "
            + (health.isReady() ? "ready" : health.problem()));
  }

  private String prefix(int call) {
    return numbered ? "call " + call + ": " : "";
  }

  private static void writeOrNull(JsonGenerator line, String name, String text) {
    line.writeStringProperty(name, text.isEmpty() ? null : text);
  }

  private static String object(Consumer<JsonGenerator> members) {
    StringWriter text = new StringWriter();
    try (JsonGenerator line = JSON.createGenerator(ObjectWriteContext.empty(), text)) {
      members.accept(line.writeStartObject());
      line.writeEndObject();
    }
    return text.toString();
  }

  /// Cancelling takes no line back, so the last reply of a call that fails is still shown.
  private Mono<Void> print(String line) {
    return Mono.fromFuture(() -> CompletableFuture.runAsync(() -> write(line), writer), true);
  }

  private static void write(String line) {
    // Part of it is a server's text.
    System.out.println(line.replaceAll("\\p{Cc}+", " "));
    if (System.out.checkError()) {
      throw new IllegalStateException("standard output is closed");
    }
  }

  @Override
  public void close() {
    writer.close();
  }
}
