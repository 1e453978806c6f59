package io.tensorrelay.reactive.weights;

import io.tensorrelay.reactive.model.InstalledModel;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.spi.Accelerator;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;

/// The processes in which the command line's tests push weights without a GPU.
public final class StandInProcess {
  private StandInProcess() {}

  /// The pusher's back end. With `-Dstuck=copy` its copies never finish, and with `-Dstuck=open`
  /// opening it never returns.
  public static final class Installed extends InstalledModel {
    public Installed() {
      super(new ModelGpu(() -> !isStuckIn("copy")));
    }

    @Override
    public Accelerator open(int index, Map<String, String> options) {
      Accelerator gpu = super.open(index, options);
      System.out.println("opened " + gpu.device());
      if (isStuckIn("open")) {
        var _ = new CompletableFuture<>().join();
      }
      return gpu;
    }

    private static boolean isStuckIn(String step) {
      return step.equals(System.getProperty("stuck"));
    }
  }

  /// Runs two servers, of which the second hangs in its second request to the path that is given.
  /// After a line of input, it prints their states and ends.
  public static void main(String[] arguments) throws IOException {
    List<StandIn> servers = List.of(new StandIn(1), new StandIn(1));
    AtomicInteger requests = new AtomicInteger();
    servers
        .getLast()
        .overrides
        .put(
            arguments[0],
            () -> {
              if (requests.incrementAndGet() == 2) {
                System.out.println("hanging in " + arguments[0]);
                var _ = new CompletableFuture<>().join();
              }
              return null;
            });
    servers.forEach(server -> System.out.println("listening " + server.url()));
    var _ = System.in.read();
    for (StandIn server : servers) {
      System.out.println("state paused=" + server.paused + " updating=" + server.updating);
    }
    System.exit(0);
  }
}
