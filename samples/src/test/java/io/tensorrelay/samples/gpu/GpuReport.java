package io.tensorrelay.samples.gpu;

import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.UniqueId;
import org.junit.platform.engine.support.descriptor.ClassSource;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;

/// Prints a line for each class, and each failure in full as it happens.
final class GpuReport implements TestExecutionListener {
  private record Start(long atNs, int passed, int failed) {}

  private final Map<UniqueId, Start> starts = new HashMap<>();
  private int passed;
  private int failed;
  private int skipped;

  /// Such as `NcclConformanceTest.Streams.halfClose`.
  static String nameOf(UniqueId id) {
    return id.getSegments().stream()
        .skip(1)
        .map(segment -> segment.getValue().replaceAll("\\(.*", "").replaceAll(".*[.$]", ""))
        .collect(Collectors.joining("."));
  }

  @Override
  public synchronized void executionStarted(TestIdentifier test) {
    if (test.getSource().orElse(null) instanceof ClassSource) {
      starts.put(test.getUniqueIdObject(), new Start(System.nanoTime(), passed, failed));
    }
  }

  @Override
  public synchronized void executionSkipped(TestIdentifier test, String reason) {
    skipped++;
    System.out.println("SKIPPED " + nameOf(test.getUniqueIdObject()) + ": " + reason);
  }

  @Override
  public synchronized void executionFinished(TestIdentifier test, TestExecutionResult result) {
    String name = nameOf(test.getUniqueIdObject());
    switch (result.getStatus()) {
      case SUCCESSFUL -> passed += test.isTest() ? 1 : 0;
      case ABORTED ->
          executionSkipped(test, result.getThrowable().map(Throwable::getMessage).orElse(""));
      case FAILED -> {
        failed++;
        System.out.println("FAILED " + name);
        result.getThrowable().ifPresent(failure -> failure.printStackTrace(System.out));
      }
    }
    Start start = starts.remove(test.getUniqueIdObject());
    if (start != null) {
      System.out.printf(
          Locale.ROOT,
          "%-50s %3d passed %3d failed %6.1f s%n",
          name,
          passed - start.passed(),
          failed - start.failed(),
          (System.nanoTime() - start.atNs()) / 1e9);
    }
  }

  /// Prints the totals, and returns whether some test ran and none failed.
  synchronized boolean finish() {
    System.out.println(
        passed + failed == 0
            ? "no test ran"
            : passed + " passed, " + failed + " failed, " + skipped + " skipped");
    return passed > 0 && failed == 0;
  }
}
