package io.tensorrelay.benchmarks.harness;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/// What a process holds at one moment.
public record Usage(Map<Usage.Gauge, Long> values) {
  /// A resource, and how much it may grow between the early and the last measurement.
  public enum Gauge {
    /// After a full collection.
    HEAP_BYTES(4 << 20),
    /// Resident private memory. The heap is touched at start, so what grows is native.
    NATIVE_BYTES(64 << 20),
    /// Resident shared memory, which includes what is mapped of the peers' pools.
    SHARED_BYTES(128 << 20),
    /// Of the whole GPU, since the driver counts no less.
    DEVICE_BYTES(256 << 20),
    THREADS(8),
    DESCRIPTORS(4);

    private final long allowance;

    Gauge(long allowance) {
      this.allowance = allowance;
    }

    public String label() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  public static Usage measure(Device device) {
    var memory = ManagementFactory.getMemoryMXBean();
    memory.gc();
    long heap = memory.getHeapMemoryUsage().getUsed();
    try (Stream<Path> descriptors = Files.list(Path.of("/proc/self/fd"))) {
      List<String> status = Files.readAllLines(Path.of("/proc/self/status"));
      long[] pages = residentBytes();
      return new Usage(
          Map.of(
              Gauge.HEAP_BYTES,
              heap,
              Gauge.NATIVE_BYTES,
              pages[0],
              Gauge.SHARED_BYTES,
              pages[1],
              Gauge.DEVICE_BYTES,
              device.isGpu() ? DeviceMemory.used(device.index()) : 0,
              Gauge.THREADS,
              status.stream()
                  .filter(line -> line.startsWith("Threads:"))
                  .mapToLong(Usage::numberIn)
                  .sum(),
              Gauge.DESCRIPTORS,
              descriptors.count()));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /// Private and shared. From `smaps`, because sandboxed kernels leave the totals out of `status`.
  private static long[] residentBytes() throws IOException {
    long[] bytes = new long[2];
    int kind = 0;
    for (String line :
        Files.readAllLines(Path.of("/proc/self/smaps"), StandardCharsets.ISO_8859_1)) {
      if (line.startsWith("Rss:")) {
        bytes[kind] += 1024 * numberIn(line);
      } else if (!Character.isUpperCase(line.charAt(0))) {
        // A mapping begins with its addresses and its mode, such as rw-s.
        kind = line.charAt(line.indexOf(' ') + 4) == 's' ? 1 : 0;
      }
    }
    return bytes;
  }

  private static long numberIn(String line) {
    return Long.parseLong(line.replaceAll("[^0-9]", ""));
  }

  public static Usage parse(String line) {
    Iterator<String> numbers = List.of(line.split(" ", -1)).iterator();
    Map<Gauge, Long> values = new HashMap<>();
    for (Gauge gauge : Gauge.values()) {
      values.put(gauge, Long.valueOf(numbers.next()));
    }
    return new Usage(values);
  }

  public long get(Gauge gauge) {
    return requireNonNull(values.get(gauge));
  }

  public String toLine() {
    return Stream.of(Gauge.values())
        .map(gauge -> Long.toString(get(gauge)))
        .collect(Collectors.joining(" "));
  }

  public String toJson() {
    return Stream.of(Gauge.values())
        .map(gauge -> "\"" + gauge.label() + "\":" + get(gauge))
        .collect(Collectors.joining(",", "{", "}"));
  }

  /// What has grown by more than its allowance.
  public List<Gauge> grownSince(Usage early) {
    return Stream.of(Gauge.values())
        .filter(gauge -> get(gauge) - early.get(gauge) > gauge.allowance)
        .toList();
  }

  /// This and an earlier measurement of `process`, as the rows of a table.
  public String toTable(String process, Usage early) {
    String row = "%-24s %12s %12s %12s";
    StringJoiner text =
        new StringJoiner("\n").add(row.formatted(process, "early", "end", "may grow by"));
    for (Gauge gauge : Gauge.values()) {
      text.add(row.formatted(gauge.label(), early.get(gauge), get(gauge), gauge.allowance));
    }
    return text.toString();
  }
}
