package io.tensorrelay.benchmarks.harness;

import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/// Sizes as people write them, such as 4096 or 16MiB.
public final class Sizes {
  private static final List<String> UNITS = List.of("B", "KiB", "MiB", "GiB");
  private static final Pattern SIZE = Pattern.compile("([0-9]{1,12})(|B|KiB|MiB|GiB)");

  public static final long MAX_BYTES = 1L << 40;

  private Sizes() {}

  public static long parse(String text) {
    Matcher size = SIZE.matcher(text);
    if (!size.matches()) {
      throw new IllegalArgumentException("'" + text + "' is not a size, such as 4096 or 16MiB");
    }
    long number = Long.parseLong(size.group(1));
    int shift = 10 * Math.max(0, UNITS.indexOf(size.group(2)));
    if (number < 1 || number > MAX_BYTES >> shift) {
      throw new IllegalArgumentException("--bytes must be from 1 to 1024GiB");
    }
    return number << shift;
  }

  public static String format(long bytes) {
    int unit = Math.min(Long.numberOfTrailingZeros(bytes) / 10, UNITS.size() - 1);
    return (bytes >> (10 * unit)) + UNITS.get(unit);
  }
}
