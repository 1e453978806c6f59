package io.tensorrelay.cli;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.error.RelayClosedException;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

@Command(
    name = "echo",
    description = "Is rank 0 of two, and sends back what rank 1 sends, until that closes.",
    sortOptions = false)
final class EchoCommand implements Runnable {
  @Option(
      names = "--rendezvous",
      required = true,
      paramLabel = "tcp://HOST:PORT",
      description = "Where to serve the store.")
  String rendezvous = "";

  @Option(names = "--drain", description = "Takes what comes on the default stream, and drops it.")
  boolean drain;

  @Mixin ListenOption listenOn = new ListenOption();

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public void run() {
    try (Relay relay =
        Relays.connect(listenOn.applyTo(options.builder(0, 2, rendezvous)).engineId("echo"))) {
      var _ = relay.serve(stream -> stream.sendMessages(stream.messages()));
      (drain ? relay.messages().doOnNext(Message::close) : relay.sendMessages(relay.messages()))
          .onErrorComplete(RelayClosedException.class)
          .blockLast();
    }
  }
}
