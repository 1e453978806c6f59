package io.tensorrelay.cli;

import java.util.List;
import java.util.Locale;

/// Prints sizes for people.
final class Units {
  private static final List<String> NAMES = List.of("B", "kB", "MB", "GB", "TB");

  private Units() {}

  static String bytes(long bytes) {
    int unit = 0;
    double value = (double) bytes;
    for (; value >= 1000 && unit < NAMES.size() - 1; unit++) {
      value /= 1000;
    }
    return String.format(Locale.ROOT, unit == 0 ? "%.0f %s" : "%.1f %s", value, NAMES.get(unit));
  }
}
