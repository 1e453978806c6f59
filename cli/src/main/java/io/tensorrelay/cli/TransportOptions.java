package io.tensorrelay.cli;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.Transport;
import io.tensorrelay.service.ServiceBuilder;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import java.util.Iterator;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.ITypeConverter;
import picocli.CommandLine.Option;
import picocli.CommandLine.TypeConversionException;

/// The options that choose a transport and a device.
class TransportOptions {
  @Option(
      names = "--transport",
      paramLabel = "NAME",
      converter = TransportName.class,
      completionCandidates = TransportName.class,
      description = "${COMPLETION-CANDIDATES}. By default auto. A named one never falls back.")
  String transport = Transport.AUTO;

  @Option(
      names = "--device",
      paramLabel = "DEVICE",
      description =
          "Where this side holds tensors: cpu or cuda:N. By default cpu for shm and tcp, and otherwise a GPU if there is one.")
  @Nullable Device device;

  @Option(names = "--nccl-library", paramLabel = "FILE", description = "The libnccl.so.2 to load.")
  @Nullable Path ncclLibrary;

  static final class TransportName implements ITypeConverter<String>, Iterable<String> {
    private final List<String> known =
        Stream.concat(Stream.of(Transport.AUTO), Installed.transports().stream()).toList();

    @Override
    public Iterator<String> iterator() {
      return known.iterator();
    }

    @Override
    public String convert(String name) {
      if (!known.contains(name)) {
        throw new TypeConversionException(
            "'" + name + "' is not a transport: use " + String.join(", ", known));
      }
      return name;
    }
  }

  /// Null leaves the choice to the library.
  final @Nullable Device chosenDevice() {
    return device == null && Installed.ON_HOST.contains(transport) ? Device.cpu() : device;
  }

  <B extends ServiceBuilder<B>> B applyTo(B builder) {
    builder.transport(transport);
    Device chosen = chosenDevice();
    if (chosen != null) {
      builder.device(chosen).landOn(chosen);
    }
    if (ncclLibrary != null) {
      builder.option(RelayBuilder.NCCL_LIBRARY, ncclLibrary.toString());
    }
    return builder;
  }
}
