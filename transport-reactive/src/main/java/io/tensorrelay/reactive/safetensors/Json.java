package io.tensorrelay.reactive.safetensors;

import java.io.OutputStream;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.regex.Pattern;
import java.util.stream.LongStream;
import tools.jackson.core.JacksonException;
import tools.jackson.core.JsonGenerator;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.StreamReadConstraints;
import tools.jackson.core.TokenStreamFactory;
import tools.jackson.core.TokenStreamLocation;
import tools.jackson.core.json.JsonFactory;

/// A cursor over a JSON document, whose every complaint names the file.
final class Json {
  private static final JsonFactory FACTORY =
      JsonFactory.builder()
          .disable(TokenStreamFactory.Feature.CANONICALIZE_PROPERTY_NAMES)
          .streamReadConstraints(
              StreamReadConstraints.builder()
                  .maxNameLength(Header.MAX_BYTES)
                  .maxStringLength(Header.MAX_BYTES)
                  .build())
          .build();

  /// Where Jackson's message turns from the fault to its own settings and sources.
  private static final Pattern ADVICE =
      Pattern.compile(
          " \\((start marker|for |not recognized|consider)|[:;,] (enable|consider) |, from `|\n");

  private final Object file;
  private final String document;
  private final JsonParser parser;

  private Json(Object file, String document, JsonParser parser) {
    this.file = file;
    this.document = document;
    this.parser = parser;
  }

  static JsonGenerator generator(OutputStream out) {
    return FACTORY.createGenerator(ObjectWriteContext.empty(), out);
  }

  /// Gives `reader` the cursor, on the one value that `bytes` must hold.
  static void read(Object file, String document, byte[] bytes, Consumer<Json> reader) {
    CharBuffer text;
    try {
      // Decoded here, because Jackson would guess at other encodings.
      text = StandardCharsets.UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes));
    } catch (CharacterCodingException e) {
      throw new SafetensorsException(file, "malformed " + document + ": it is not UTF-8");
    }
    read(
        file,
        document,
        () -> FACTORY.createParser(ObjectReadContext.empty(), text.array(), 0, text.limit()),
        reader);
  }

  /// The same for a file that an editor may have saved, with a byte order mark.
  static void readFile(Object file, String document, byte[] bytes, Consumer<Json> reader) {
    read(file, document, () -> FACTORY.createParser(ObjectReadContext.empty(), bytes), reader);
  }

  private static void read(
      Object file, String document, Supplier<JsonParser> opener, Consumer<Json> reader) {
    try (JsonParser parser = opener.get()) {
      Json json = new Json(file, document, parser);
      json.advance();
      reader.accept(json);
      if (json.advance()) {
        throw json.malformed("more follows the JSON object");
      }
    } catch (JacksonException e) {
      TokenStreamLocation at = e.getLocation();
      String where =
          at == null ? "" : " at line " + at.getLineNr() + ", column " + at.getColumnNr();
      String fault = ADVICE.split(e.getOriginalMessage(), 2)[0];
      throw new SafetensorsException(
          file, "malformed " + document + ": invalid JSON" + where + ": " + fault);
    }
  }

  boolean is(JsonToken token) {
    return parser.currentToken() == token;
  }

  /// Moves to the next token, and returns whether there is one that does not end an array.
  boolean advance() {
    JsonToken next = parser.nextToken();
    return next != null && next != JsonToken.END_ARRAY;
  }

  /// Gives `property` each name of an object, with the cursor on its value.
  void properties(String what, Consumer<String> property) {
    expect(JsonToken.START_OBJECT, what + " is not an object");
    for (String name = parser.nextName(); name != null; name = parser.nextName()) {
      advance();
      property.accept(wellFormed(name));
    }
  }

  String string(String what) {
    expect(JsonToken.VALUE_STRING, what + " is not a string");
    return wellFormed(parser.getString());
  }

  long[] sizes(String what, int most) {
    expect(JsonToken.START_ARRAY, what + " is not a list");
    LongStream.Builder sizes = LongStream.builder();
    for (int count = 1; advance(); count++) {
      if (count > most) {
        throw malformed(what + " has more than " + most + " numbers");
      }
      if (!is(JsonToken.VALUE_NUMBER_INT)
          || parser.getNumberType() == JsonParser.NumberType.BIG_INTEGER
          || parser.getLongValue() < 0) {
        throw malformed(what + " must hold whole numbers from 0 to 2^63 - 1");
      }
      sizes.add(parser.getLongValue());
    }
    return sizes.build().toArray();
  }

  void skip() {
    parser.skipChildren();
  }

  SafetensorsException malformed(String problem) {
    return new SafetensorsException(file, "malformed " + document + ": " + problem);
  }

  private void expect(JsonToken token, String problem) {
    if (!is(token)) {
      throw malformed(problem);
    }
  }

  private String wellFormed(String text) {
    if (text.codePoints().anyMatch(c -> Character.getType(c) == Character.SURROGATE)) {
      throw malformed("a string holds half of a surrogate pair");
    }
    return text;
  }
}
