package io.tensorrelay.launch;

import io.tensorrelay.internal.Timeouts;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/// The checks that builders share. Each throws an [IllegalArgumentException] that names the
/// setting.
public final class Checks {
  private static final int MAX_WORLD_SIZE = 1024;

  private static final Pattern HOST_AND_PORT =
      Pattern.compile("(?:\\[([^\\]\\s]+)]|([^:/\\[\\s]+))(?::([0-9]{1,5}))?");
  private static final Pattern BARE_IPV6 =
      Pattern.compile("(?:\\p{XDigit}*:){2,8}[\\p{XDigit}.]*(?:%\\S+)?");

  private Checks() {}

  public static String label(String setting, String value, int maxChars) {
    if (value.isEmpty() || value.length() > maxChars) {
      throw new IllegalArgumentException(setting + " must have 1 to " + maxChars + " characters");
    }
    return value;
  }

  public static long inRange(String setting, long value, long min, long max) {
    if (value < min || value > max) {
      boolean open = max == Integer.MAX_VALUE || max == Long.MAX_VALUE;
      String range = open ? "at least " + min : "from " + min + " to " + max;
      throw new IllegalArgumentException(setting + " must be " + range + ", not " + value);
    }
    return value;
  }

  public static Duration positive(String setting, Duration value) {
    if (!value.isPositive()) {
      throw new IllegalArgumentException(setting + " must be positive, not " + value);
    }
    return value;
  }

  /// As [#positive], and caps a timeout that is meant to be endless.
  public static Duration cappedTimeout(String setting, Duration value) {
    return Timeouts.capped(positive(setting, value));
  }

  /// Checks the world's size, and then the rank's place in it.
  public static void rankInWorld(int rank, int worldSize) {
    inRange("the world size", worldSize, 1, MAX_WORLD_SIZE);
    if (rank < 0 || rank >= worldSize) {
      throw new IllegalArgumentException(
          "rank " + rank + " is out of range for world size " + worldSize);
    }
  }

  /// Reads `HOST` or `HOST:PORT`, unresolved. Without a port it has port 0.
  public static InetSocketAddress hostAndPort(String setting, String text) {
    Matcher match = HOST_AND_PORT.matcher(text);
    if (match.matches()) {
      int port = match.group(3) == null ? 0 : Integer.parseInt(match.group(3));
      if (port <= 65_535) {
        return InetSocketAddress.createUnresolved(
            match.group(match.group(1) != null ? 1 : 2), port);
      }
    } else if (BARE_IPV6.matcher(text).matches()) {
      return InetSocketAddress.createUnresolved(text, 0);
    }
    throw new IllegalArgumentException(
        setting + " takes HOST, HOST:PORT or [IPV6]:PORT, not '" + text + "'");
  }
}
