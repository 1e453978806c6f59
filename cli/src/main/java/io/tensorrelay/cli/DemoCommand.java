package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.spi.Backend;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.ServiceLoader;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.ParentCommand;

@Command(
    name = "demo",
    description = "Streams a generated model between two processes, and checks every byte.",
    sortOptions = false)
final class DemoCommand implements Callable<Integer> {
  @ParentCommand @Nullable Main main;
  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public Integer call() throws IOException, InterruptedException {
    var anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    List<Process> ranks = new ArrayList<>();
    try (StoreServer store = requireNonNull(StoreServer.listen(anyPort).block())) {
      boolean shareGpu = options.transport.equals("nccl") && ranksShareAGpu();
      BlockingQueue<Process> exited = new LinkedBlockingQueue<>();
      for (int rank : List.of(RelayOptions.SENDER, RelayOptions.RECEIVER)) {
        Process process = start(rank, StoreCommand.rendezvous(store), shareGpu);
        ranks.add(process);
        var _ = process.onExit().thenAccept(exited::add);
      }
      if (exited.take().exitValue() != 0) {
        // The other may be about to say what went wrong.
        var _ = exited.poll(2, TimeUnit.SECONDS);
        return 1;
      }
      return exited.take().exitValue() == 0 ? 0 : 1;
    } finally {
      ranks.forEach(Process::destroy);
    }
  }

  private boolean ranksShareAGpu() {
    Backend backend = ServiceLoader.load(Backend.class).findFirst().orElse(null);
    return options.device != null || (backend != null && backend.deviceCount(Map.of()) == 1);
  }

  private Process start(int rank, String rendezvous, boolean shareGpu) throws IOException {
    List<String> command =
        new ArrayList<>(List.of(DemoRank.NAME, Integer.toString(rank), rendezvous));
    command.addAll(options.toArguments());
    if (main != null && main.verbose) {
      command.add("--verbose");
    }
    ProcessBuilder builder = Children.child(command);
    return (shareGpu ? Children.asOwnHost(builder, rank) : builder).start();
  }
}
