package io.tensorrelay;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.BadValueException;
import java.math.BigDecimal;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/// How a [Message] keeps values that are not strings: as text or a tensor, beside their type.
///
/// A message's string is an attribute. Any other value named `K` also has the attribute `:type:K`.
///
/// - `int`, `float`, `bool`: the attribute `K`: decimal; a decimal fraction with an optional
///   exponent, `NaN`, `Infinity` or `-Infinity`; `true` or `false`.
/// - `bytes`: the uint8 tensor `K`, of one dimension.
/// - `json`: the attribute `K`. It stands for Python's nested values, whose tensors are named by
///   their paths, such as `K/0/keys`.
final class Values {
  static final String TYPE = ":type:";

  private static final int MAX_NUMBER_CHARS = 400;
  private static final int SHOWN_CHARS = 60;
  private static final Pattern NUMBER =
      Pattern.compile("[-+]?([0-9]+\\.?[0-9]*|\\.[0-9]+)([eE][-+]?[0-9]{1,9})?");
  private static final Set<String> NOT_FINITE = Set.of("NaN", "Infinity", "-Infinity");

  private Values() {}

  /// `attributes` with this text and type for `name`. A null removes what was there.
  static Map<String, String> put(
      Map<String, String> attributes, String name, @Nullable String text, @Nullable String type) {
    Map<String, String> more = new HashMap<>(attributes);
    more.compute(requireNonNull(name, "name"), (_, _) -> text);
    more.compute(TYPE + name, (_, _) -> type);
    return more;
  }

  static long toLong(String name, String text, int bits) {
    String expected = "a whole number of " + bits + " bits";
    if (!isNumber(text)) {
      throw bad(name, text, expected);
    }
    try {
      BigDecimal value = new BigDecimal(text);
      return bits == Long.SIZE ? value.longValueExact() : value.intValueExact();
    } catch (ArithmeticException inexact) {
      throw bad(name, text, expected);
    }
  }

  static double toDouble(String name, String text) {
    if (!isNumber(text) && !NOT_FINITE.contains(text)) {
      throw bad(name, text, "a number");
    }
    return Double.parseDouble(text);
  }

  static boolean toBoolean(String name, String text) {
    if (!text.equals("true") && !text.equals("false")) {
      throw bad(name, text, "true or false");
    }
    return text.equals("true");
  }

  /// Cut short, and unable to forge a line of a log.
  static String shown(String text) {
    String cut = text.length() > SHOWN_CHARS ? text.substring(0, SHOWN_CHARS) + "..." : text;
    return cut.replaceAll("[\\p{C}\\p{Zl}\\p{Zp}]", "?");
  }

  private static boolean isNumber(String text) {
    return text.length() <= MAX_NUMBER_CHARS && NUMBER.matcher(text).matches();
  }

  private static BadValueException bad(String name, String text, String expected) {
    return new BadValueException(
        "'" + name + "' must be " + expected + ", not '" + shown(text) + "'");
  }
}
