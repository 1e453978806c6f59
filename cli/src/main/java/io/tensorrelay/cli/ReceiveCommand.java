package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Discards;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import java.nio.file.Path;
import java.util.Map;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import reactor.core.scheduler.Schedulers;

@Command(
    name = "receive",
    description = "Receives a model from a 'send', as one safetensors file.",
    sortOptions = false)
final class ReceiveCommand implements Runnable {
  @Parameters(
      paramLabel = "OUT",
      description = "The file to write. It appears, or is replaced, only when it is whole.")
  Path out = Path.of("");

  @Option(
      names = "--rendezvous",
      required = true,
      paramLabel = "tcp://HOST:PORT",
      description = "The address that the sender was given.")
  String rendezvous = "";

  @Mixin ListenOption listenOn = new ListenOption();

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    RelayBuilder builder =
        ModelStream.boundMemory(
            listenOn.applyTo(options.builder(RelayOptions.RECEIVER, rendezvous)));
    try {
      SafetensorsWriter.checkWritable(out);
    } catch (SafetensorsException e) {
      throw new BadInputException(e);
    }
    try (Relay relay = Relays.connect(builder)) {
      TensorStream stream = relay.stream(RelayOptions.SENDER, ModelStream.NAME);
      try (IncomingModel model = new IncomingModel(out)) {
        receive(stream, model);
      } catch (RuntimeException e) {
        stream.fail(e);
        throw e;
      }
      confirm(stream);
    }
  }

  private static void receive(TensorStream stream, IncomingModel model) {
    Map<String, String> attributes = requireNonNull(stream.attributes().block());
    stream
        .receive()
        .transform(Discards.publishOn(Schedulers.boundedElastic(), ModelStream.WINDOW))
        .doOnNext(tensor -> {
          try {
            model.accept(tensor);
          } catch (RuntimeException e) {
            // Before Reactor cancels, which would tell the sender nothing of the cause.
            stream.fail(e);
            throw e;
          }
        })
        .transform(Discards::close)
        .blockLast();
    model.commit(attributes.getOrDefault(ModelStream.TRANSPORT, "?").replaceAll("[^\\w-]", "?"));
  }

  /// The file is whole by now, so this side has succeeded even if the sender has gone.
  private static void confirm(TensorStream stream) {
    stream.end(Map.of(ModelStream.SAVED, "true")).onErrorComplete(RelayException.class).block();
  }
}
