package io.tensorrelay.cli;

import io.tensorrelay.Message;
import java.util.List;
import java.util.Map;
import tools.jackson.core.JacksonException;
import tools.jackson.core.JsonParser;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.json.JsonFactory;

/// Turns the `KEY=VALUE` of `--with` into a message's values.
final class RequestValues {
  private static final JsonFactory JSON = new JsonFactory();

  private RequestValues() {}

  static Message of(List<String> pairs) {
    Message message = Message.of();
    for (String text : pairs) {
      Map.Entry<String, String> pair = Arguments.pair("--with", text);
      message = with(message, pair.getKey(), pair.getValue());
    }
    return message;
  }

  /// A JSON number, boolean or string is sent as what it stands for, and anything else as text.
  private static Message with(Message message, String key, String text) {
    try (JsonParser json = JSON.createParser(ObjectReadContext.empty(), text)) {
      Message typed =
          switch (json.nextToken()) {
            case VALUE_NUMBER_INT ->
                json.getNumberType() == JsonParser.NumberType.BIG_INTEGER
                    ? message.with(key, json.getDoubleValue())
                    : message.with(key, json.getLongValue());
            case VALUE_NUMBER_FLOAT -> message.with(key, json.getDoubleValue());
            case VALUE_TRUE, VALUE_FALSE -> message.with(key, json.getBooleanValue());
            case VALUE_STRING -> message.with(key, json.getString());
            case null, default -> message.with(key, text);
          };
      return json.nextToken() == null ? typed : message.with(key, text);
    } catch (JacksonException notJson) {
      return message.with(key, text);
    }
  }
}
