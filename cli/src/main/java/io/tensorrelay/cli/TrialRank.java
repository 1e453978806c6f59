package io.tensorrelay.cli;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Parameters;

/// One side of `doctor`'s trial of a transport. Each has its own process, since either may crash.
@Command(name = TrialRank.NAME, hidden = true)
final class TrialRank implements Callable<Integer> {
  static final String NAME = "trial-rank";

  private static final int COUNT = 1 << 18;

  @Parameters(index = "0")
  int rank;

  @Parameters(index = "1")
  String rendezvous = "";

  @Mixin RelayOptions options = new RelayOptions();

  /// Moves a tensor between two new processes, and returns what went wrong, if anything did.
  static Optional<String> runBoth(RelayOptions options, boolean shareGpu)
      throws IOException, InterruptedException {
    List<Process> ranks = new ArrayList<>();
    Path log = Files.createTempFile("tensor-relay-doctor", ".log");
    try (StoreServer store =
        requireNonNull(
            StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
                .block())) {
      BlockingQueue<Process> exited = new LinkedBlockingQueue<>();
      for (int rank : List.of(RelayOptions.SENDER, RelayOptions.RECEIVER)) {
        List<String> command =
            new ArrayList<>(List.of(NAME, Integer.toString(rank), StoreCommand.rendezvous(store)));
        command.addAll(options.toArguments());
        ProcessBuilder builder =
            Children.child(command)
                .redirectErrorStream(true)
                .redirectOutput(Redirect.appendTo(log.toFile()));
        ranks.add((shareGpu ? Children.asOwnHost(builder, rank) : builder).start());
        var _ = ranks.getLast().onExit().thenAccept(exited::add);
      }
      for (int i = 0; i < ranks.size(); i++) {
        Process ended = exited.poll(options.timeout.toSeconds() + 10, TimeUnit.SECONDS);
        if (ended == null || ended.exitValue() != 0) {
          return Optional.of(
              lastWords(log)
                  .orElse(
                      ended == null
                          ? "it hangs"
                          : "a process ended with code " + ended.exitValue()));
        }
      }
      return Optional.empty();
    } catch (RelayException e) {
      return Optional.of(String.valueOf(e.getMessage()));
    } finally {
      ranks.forEach(Process::destroyForcibly);
      Files.delete(log);
    }
  }

  private static Optional<String> lastWords(Path log) throws IOException {
    return new String(Files.readAllBytes(log), UTF_8)
        .lines()
        .filter(line -> line.startsWith("tensor-relay: "))
        .map(line -> line.substring(line.indexOf(' ') + 1))
        .findFirst();
  }

  @Override
  public Integer call() {
    Children.exitWithParent();
    int[] values = IntStream.rangeClosed(1, COUNT).toArray();
    try (Relay relay = Relays.connect(options.builder(rank, rendezvous).hostStore(false));
        Tensor tensor =
            rank == RelayOptions.SENDER
                ? relay.copyOf(DType.INT32, Shape.of(COUNT), values)
                : requireNonNull(relay.receive().blockFirst())) {
      if (rank == RelayOptions.SENDER) {
        relay.put(tensor).block();
      } else if (!Arrays.equals(tensor.toIntArray(), values)) {
        throw new MismatchException("the tensor arrived with wrong bytes");
      }
    }
    return 0;
  }
}
