package io.tensorrelay.reactive.weights;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.model.InstalledModel;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.spi.Accelerator;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;

/// The processes in which the command line's tests push weights without a GPU.
public final class StandInProcess {
  private StandInProcess() {}

  /// The pusher's back end. With `-Dstuck=copy` its copies never finish. With `open`, opening it
  /// never returns; with `output`, nor does a write to standard error. With `exit`, opening it
  /// fails once the JVM has begun to exit.
  public static final class Installed extends InstalledModel {
    public Installed() {
      super(new ModelGpu(() -> !isStuckIn("copy")));
    }

    @Override
    public Accelerator open(int index, Map<String, String> options) {
      Accelerator gpu = super.open(index, options);
      CompletableFuture<Void> exiting = new CompletableFuture<>();
      Runtime.getRuntime().addShutdownHook(new Thread(() -> exiting.complete(null)));
      if (isStuckIn("output")) {
        System.setErr(new PrintStream(new Stalled()));
      }
      System.out.println("opened " + gpu.device());
      if (isStuckIn("open") || isStuckIn("output")) {
        hang();
      } else if (isStuckIn("exit")) {
        exiting.join();
        throw new NativeFailureException("the driver failed late");
      }
      return gpu;
    }

    private static boolean isStuckIn(String step) {
      return step.equals(System.getProperty("stuck"));
    }
  }

  private static final class Stalled extends OutputStream {
    @Override
    public void write(int b) {
      hang();
    }
  }

  private static void hang() {
    var _ = new CompletableFuture<>().join();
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
                hang();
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
