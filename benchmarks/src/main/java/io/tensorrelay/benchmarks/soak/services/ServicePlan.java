package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.service.ServiceBuilder;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.stream.Stream;

/// What one run does.
///
/// @param kills how many servers are killed. As many are drained
/// @param patience how long a call or a drain may take before it counts as hung
/// @param hasPython whether a Python server takes part
public record ServicePlan(
    String transport,
    Device device,
    int calls,
    int kills,
    long seed,
    Duration patience,
    boolean hasPython) {
  static ServicePlan fromArguments(List<String> arguments) {
    Iterator<String> each = arguments.iterator();
    return new ServicePlan(
        each.next(),
        Device.parse(each.next()),
        Integer.parseInt(each.next()),
        Integer.parseInt(each.next()),
        Long.parseLong(each.next()),
        Duration.parse(each.next()),
        Boolean.parseBoolean(each.next()));
  }

  List<String> toArguments() {
    return Stream.<Object>of(transport, device, calls, kills, seed, patience, hasPython)
        .map(Object::toString)
        .toList();
  }

  /// Whether a process repays the optimising compiler: if that has a core to spare, or else if the
  /// process lasts through a long run.
  boolean optimises(boolean lasts) {
    return Runtime.getRuntime().availableProcessors() >= 8
        ? calls >= 50_000
        : lasts && calls >= 300_000;
  }

  /// For the library's own limits. It is longer than the patience, so that they hide no hang.
  Duration timeout() {
    return patience.multipliedBy(10).plusMinutes(1);
  }

  <B extends ServiceBuilder<B>> B applyTo(B builder, Path sharedMemory) {
    return builder
        .transport(transport)
        .device(device)
        .sharedMemoryDirectory(sharedMemory)
        .connectTimeout(timeout())
        .peerTimeout(timeout());
  }
}
