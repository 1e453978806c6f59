package io.tensorrelay.reactive.engine.wire;

import java.util.HexFormat;
import java.util.List;
import java.util.Map;

/// The fields of a peer's HANDSHAKE frame. One that is missing or malformed is a
/// [ProtocolException].
public record Fields(Map<String, String> values) {
  public String raw(String name) {
    String value = values.get(name);
    if (value == null) {
      throw new ProtocolException("its handshake has no '" + name + "'");
    }
    return value;
  }

  public String text(String name) {
    return Limits.printable(raw(name));
  }

  public long number(String name) {
    return parse(raw(name));
  }

  public byte[] bytes(String name) {
    try {
      return HexFormat.of().parseHex(raw(name));
    } catch (IllegalArgumentException e) {
      throw new ProtocolException("'" + name + "' in its handshake is not hexadecimal");
    }
  }

  public static List<String> list(String text) {
    return text.isEmpty() ? List.of() : List.of(text.split(",", -1));
  }

  public static long parse(String number) {
    try {
      return Long.parseLong(number);
    } catch (NumberFormatException e) {
      throw new ProtocolException("its handshake has a malformed number");
    }
  }
}
