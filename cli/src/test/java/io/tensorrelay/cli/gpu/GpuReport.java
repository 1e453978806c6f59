package io.tensorrelay.cli.gpu;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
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
  private final Map<UniqueId, Long> startNs = new HashMap<>();
  private final List<UniqueId> passed = new ArrayList<>();
  private final List<UniqueId> failed = new ArrayList<>();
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
      startNs.put(test.getUniqueIdObject(), System.nanoTime());
    }
  }

  @Override
  public synchronized void executionSkipped(TestIdentifier test, String reason) {
    skipped++;
    System.out.println("SKIPPED " + nameOf(test.getUniqueIdObject()) + ": " + reason);
  }

  @Override
  public synchronized void executionFinished(TestIdentifier test, TestExecutionResult result) {
    UniqueId id = test.getUniqueIdObject();
    String name = nameOf(id);
    switch (result.getStatus()) {
      case SUCCESSFUL -> {
        if (test.isTest()) {
          passed.add(id);
        }
      }
      case ABORTED ->
          executionSkipped(test, result.getThrowable().map(Throwable::getMessage).orElse(""));
      case FAILED -> {
        failed.add(id);
        System.out.println("FAILED " + name);
        result.getThrowable().ifPresent(failure -> failure.printStackTrace(System.out));
      }
    }
    Long start = startNs.remove(id);
    if (start != null) {
      System.out.printf(
          Locale.ROOT,
          "%-50s %3d passed %3d failed %6.1f s%n",
          name,
          within(id, passed),
          within(id, failed),
          (System.nanoTime() - start) / 1e9);
    }
  }

  /// Classes may run at the same time, so their results come mixed.
  private static long within(UniqueId container, List<UniqueId> tests) {
    return tests.stream().filter(test -> test.hasPrefix(container)).count();
  }

  /// Prints the totals, and returns whether some test ran and none failed.
  synchronized boolean finish() {
    System.out.println(
        passed.isEmpty() && failed.isEmpty()
            ? "no test ran"
            : passed.size() + " passed, " + failed.size() + " failed, " + skipped + " skipped");
    return !passed.isEmpty() && failed.isEmpty();
  }
}
