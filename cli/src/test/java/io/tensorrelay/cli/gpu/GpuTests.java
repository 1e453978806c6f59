package io.tensorrelay.cli.gpu;

import io.tensorrelay.kit.gpu.UserCuda;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;
import org.junit.platform.engine.FilterResult;
import org.junit.platform.engine.TestDescriptor;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.discovery.PackageNameFilter;
import org.junit.platform.launcher.EngineFilter;
import org.junit.platform.launcher.PostDiscoveryFilter;
import org.junit.platform.launcher.TagFilter;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/// The bundle's `gpu-tests` command: runs the tests tagged `gpu` without Maven.
public final class GpuTests {
  private static final String USAGE =
      """
      usage: gpu-tests [--quick] [--list] [FILTER]
        --quick  leave out the tests tagged slow
        --list   name the tests without running them
        FILTER   a regular expression to find in a test's name, such as 'NcclTest|Cancel'\
      """;

  private GpuTests() {}

  public static void main(String[] args) {
    System.exit(run(new ArrayList<>(List.of(args))));
  }

  private static int run(List<String> args) {
    boolean quick = args.remove("--quick");
    boolean list = args.remove("--list");
    if (args.size() > 1 || args.stream().anyMatch(arg -> arg.startsWith("-"))) {
      System.err.println(USAGE);
      return 2;
    }
    Optional<String> absence = list ? Optional.empty() : UserCuda.whyUnavailable();
    if (absence.isPresent()) {
      System.err.println("no GPU found: " + absence.get());
      return 1;
    }
    Pattern filter = Pattern.compile(args.isEmpty() ? "" : args.getFirst());
    var request =
        LauncherDiscoveryRequestBuilder.request()
            .selectors(DiscoverySelectors.selectPackage("io.tensorrelay"))
            .filters(
                EngineFilter.includeEngines("junit-jupiter"),
                // The bundle does not hold the libraries that these need.
                PackageNameFilter.excludePackageNames("io.tensorrelay.reactive.instrumented"),
                TagFilter.includeTags(quick ? "gpu & !slow" : "gpu"),
                (PostDiscoveryFilter)
                    test -> FilterResult.includedIf(filter.matcher(nameOf(test)).find()))
            .configurationParameter("junit.jupiter.execution.timeout.default", "60s")
            // Only for the tests that ask for it.
            .configurationParameter("junit.jupiter.execution.parallel.enabled", "true")
            .configurationParameter("junit.jupiter.execution.parallel.config.strategy", "fixed")
            .configurationParameter(
                "junit.jupiter.execution.parallel.config.fixed.parallelism", "5")
            .configurationParameter(
                "junit.jupiter.execution.parallel.config.fixed.max-pool-size", "5")
            .build();
    if (list) {
      var plan = LauncherFactory.create().discover(request);
      plan.getRoots().stream()
          .flatMap(root -> plan.getDescendants(root).stream())
          .filter(test -> plan.getChildren(test).isEmpty())
          .forEach(test -> System.out.println(GpuReport.nameOf(test.getUniqueIdObject())));
      return 0;
    }
    GpuReport report = new GpuReport();
    LauncherFactory.create().execute(request, report);
    return report.finish() ? 0 : 1;
  }

  private static String nameOf(TestDescriptor test) {
    return GpuReport.nameOf(test.getUniqueId());
  }
}
