package io.tensorrelay.cli;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.TensorStream;
import io.tensorrelay.Transport;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.nio.file.Path;
import java.util.Map;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

@Command(
    name = "send",
    description = "Sends a safetensors model to a 'receive'. Either may start first.",
    sortOptions = false)
final class SendCommand implements Runnable {
  @Parameters(
      paramLabel = "MODEL",
      description = "A safetensors file, a sharded model's index, or a folder that holds either.")
  Path model = Path.of("");

  @Option(
      names = "--rendezvous",
      required = true,
      paramLabel = "tcp://HOST:PORT",
      description = "An address of this host, where it serves the store that the two meet in.")
  String rendezvous = "";

  @Option(
      names = "--external-store",
      description = "Meets in a store that is already running at the rendezvous address.")
  boolean externalStore;

  @Mixin ListenOption listenOn = new ListenOption();

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    RelayBuilder builder =
        ModelStream.boundMemory(listenOn.applyTo(options.builder(RelayOptions.SENDER, rendezvous)));
    if (externalStore) {
      builder.hostStore(false);
    }
    try (SafetensorsReader reader = open();
        Relay relay = Relays.connect(builder)) {
      send(reader, relay);
    }
  }

  private SafetensorsReader open() {
    try {
      return SafetensorsReader.open(model);
    } catch (SafetensorsException e) {
      throw new BadInputException(e);
    }
  }

  private static void send(SafetensorsReader reader, Relay relay) {
    Manifest manifest = reader.manifest();
    Transport transport = relay.transport(RelayOptions.RECEIVER, relay.device());
    TensorStream stream =
        relay.stream(
            RelayOptions.RECEIVER,
            ModelStream.NAME,
            Map.of(ModelStream.TRANSPORT, transport.name()));
    Flux<Tensor> tensors =
        Mono.fromCallable(() -> describe(manifest, relay))
            .concatWith(
                Flux.fromStream(() -> Piece.all(manifest)).map(piece -> piece.load(reader, relay)))
            .subscribeOn(Schedulers.boundedElastic());
    try (Progress progress = new Progress(manifest)) {
      stream
          .send(tensors)
          .skip(1)
          .doOnNext(completion -> progress.advance(completion.bytes()))
          .blockLast();
      Map<String, String> receipt = stream.closingAttributes().block();
      if (receipt == null || !receipt.containsKey(ModelStream.SAVED)) {
        throw new IllegalStateException("the receiver left without saving the model");
      }
      progress.finish("Sent", transport.toString());
    }
  }

  private static Tensor describe(Manifest manifest, Relay relay) {
    byte[] json = manifest.toJson();
    return relay.copyOf(DType.UINT8, Shape.of(json.length), json);
  }
}
