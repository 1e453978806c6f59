package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import java.math.BigDecimal;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.TypeConversionException;

/// Parses the values of options.
final class Arguments {
  private static final Pattern DURATION =
      Pattern.compile("([0-9]{1,6}(?:\\.[0-9]{1,6})?)(ms|s|m|h|)");
  private static final Map<String, Long> MILLIS =
      Map.of("ms", 1L, "", 1_000L, "s", 1_000L, "m", 60_000L, "h", 3_600_000L);
  private static final Pattern ADDRESS =
      Pattern.compile("(?:tcp://)?(?:\\[([^\\]]+)]|([^:/\\s]+)):([0-9]{1,5})");

  private static final Pattern SIZE = Pattern.compile("([1-9][0-9]{0,9})(|B|KiB|MiB|GiB)");
  private static final List<String> SIZE_UNITS = List.of("B", "KiB", "MiB", "GiB");

  private Arguments() {}

  static <T> ITypeConverter<T> converter(Function<String, T> parse) {
    return text -> {
      try {
        return parse.apply(text);
      } catch (IllegalArgumentException e) {
        throw new TypeConversionException(e.getMessage());
      }
    };
  }

  static Duration duration(String text) {
    Matcher match = DURATION.matcher(text);
    long millis =
        match.matches()
            ? new BigDecimal(match.group(1))
                .multiply(BigDecimal.valueOf(requireNonNull(MILLIS.get(match.group(2)))))
                .longValue()
            : 0;
    if (millis == 0) {
      throw new IllegalArgumentException(
          "'" + text + "' is not a positive duration, such as 500ms, 30s or 5m");
    }
    return Duration.ofMillis(millis);
  }

  static long size(String text) {
    Matcher match = SIZE.matcher(text);
    if (!match.matches()) {
      throw new IllegalArgumentException("'" + text + "' is not a size, such as 64MiB or 1GiB");
    }
    int shift = 10 * Math.max(0, SIZE_UNITS.indexOf(match.group(2)));
    return Math.min(Long.parseLong(match.group(1)), Long.MAX_VALUE >> shift) << shift;
  }

  static InetSocketAddress address(String text) {
    Matcher match = ADDRESS.matcher(text);
    if (!match.matches() || Integer.parseInt(match.group(3)) > 65_535) {
      throw new IllegalArgumentException("'" + text + "' is not an address: use HOST:PORT");
    }
    return InetSocketAddress.createUnresolved(
        match.group(match.group(1) != null ? 1 : 2), Integer.parseInt(match.group(3)));
  }

  /// Splits the `KEY=VALUE` of an option.
  static Map.Entry<String, String> pair(String option, String text) {
    int equals = text.indexOf('=');
    if (equals < 1 || text.startsWith(":")) {
      throw new IllegalArgumentException(
          option
              + " takes KEY=VALUE, with a key that does not start with ':', and not '"
              + text
              + "'");
    }
    return Map.entry(text.substring(0, equals), text.substring(equals + 1));
  }
}
