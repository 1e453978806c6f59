package io.tensorrelay.samples.server;

import io.tensorrelay.Message;
import java.util.Map;

/// What an HTTP client asks for.
final class Prompt {
  private static final int MAX_CHARACTERS = 1000;
  private static final int MAX_TOKENS = 1_000_000;

  private Prompt() {}

  /// Turns query parameters into a request.
  ///
  /// @throws IllegalArgumentException with a message for the client
  static Message from(Map<String, String> values) {
    String text = values.getOrDefault("prompt", "");
    String tokens = values.getOrDefault("tokens", "16");
    if (text == null || text.isEmpty() || text.codePointCount(0, text.length()) > MAX_CHARACTERS) {
      throw new IllegalArgumentException("prompt must have 1 to " + MAX_CHARACTERS + " characters");
    }
    int count = tokens != null && tokens.matches("[0-9]{1,7}") ? Integer.parseInt(tokens) : 0;
    if (count < 1 || count > MAX_TOKENS) {
      throw new IllegalArgumentException("tokens must be a number from 1 to " + MAX_TOKENS);
    }
    return Message.of("prompt", text).with("tokens", count);
  }
}
