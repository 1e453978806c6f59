package io.tensorrelay.reactive.join;

import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;

/// The fields of a peer's HANDSHAKE frame. One that is missing or malformed is a
/// [ProtocolException].
record Fields(Map<String, String> values) {
  String raw(String name) {
    String value = values.get(name);
    if (value == null) {
      throw new ProtocolException("its handshake has no '" + name + "'");
    }
    return value;
  }

  String text(String name) {
    return Limits.printable(raw(name));
  }

  long number(String name) {
    return parse(raw(name));
  }

  byte[] bytes(String name) {
    try {
      return HexFormat.of().parseHex(raw(name));
    } catch (IllegalArgumentException e) {
      throw new ProtocolException("'" + name + "' in its handshake is not hexadecimal");
    }
  }

  static List<String> list(String text) {
    return text.isEmpty() ? List.of() : List.of(text.split(",", -1));
  }

  static long parse(String number) {
    try {
      return Long.parseLong(number);
    } catch (NumberFormatException e) {
      throw new ProtocolException("its handshake has a malformed number");
    }
  }
}
