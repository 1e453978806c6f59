package io.tensorrelay.cli;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.Transport;
import io.tensorrelay.service.ServiceBuilder;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/// The options that `listen` and `call` share.
final class ServiceOptions {
  @Option(
      names = "--transport",
      paramLabel = "NAME",
      converter = RelayOptions.TransportName.class,
      description = "auto (the default), shm, tcp, cuda-ipc or nccl. A named one never falls back.")
  String transport = Transport.AUTO;

  @Option(
      names = "--device",
      paramLabel = "DEVICE",
      description =
          "Where this side holds tensors: cpu or cuda:N. By default cpu for shm and tcp, and otherwise a GPU if there is one.")
  @Nullable Device device;

  @Option(names = "--nccl-library", paramLabel = "FILE", description = "The libnccl.so.2 to load.")
  @Nullable Path ncclLibrary;

  <B extends ServiceBuilder<B>> B applyTo(B builder) {
    builder.transport(transport);
    Device chosen =
        device == null && RelayOptions.ON_HOST.contains(transport) ? Device.cpu() : device;
    if (chosen != null) {
      builder.device(chosen).landOn(chosen);
    }
    if (ncclLibrary != null) {
      builder.option(RelayBuilder.NCCL_LIBRARY, ncclLibrary.toString());
    }
    return builder;
  }
}
