package io.tensorrelay.benchmarks.harness;

import picocli.CommandLine.Option;

/// The options of both `bench` and `soak`.
public final class CommonOptions {
  @Option(names = "--json", description = "Prints one JSON object.")
  public boolean json;

  @Option(names = "--nccl-library", paramLabel = "FILE", description = "The libnccl.so.2 to load.")
  public String ncclLibrary = "";

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      description = "Shows this help.")
  boolean help;
}
