package io.tensorrelay.benchmarks.soak;

import static io.tensorrelay.benchmarks.harness.Commands.require;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.CommonOptions;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.Spec;

/// The `soak` command.
@Command(
    name = "tensor-relay soak",
    description =
        "Runs three Java ranks and a Python rank under cancels, timeouts, retries and kills, and fails if a tensor is wrong, an operation hangs or anything leaks.",
    sortOptions = false)
public final class Soak implements Callable<Integer> {
  private static final List<String> TRANSPORTS = List.of("shm", "tcp", "cuda-ipc", "nccl");
  private static final int MAX_OPERATIONS = 1_000_000_000;

  @Option(
      names = "--transport",
      paramLabel = "NAME",
      description = "shm (the default), tcp, cuda-ipc or nccl.")
  String transport = "shm";

  @Option(
      names = "--operations",
      paramLabel = "N",
      description = "Transfers and steps of groups to start; by default 20000.")
  int operations = 20_000;

  @Option(
      names = "--seed",
      paramLabel = "S",
      description = "What sizes, contents and faults follow from; by default 1.")
  long seed = 1;

  @Option(
      names = "--kills",
      paramLabel = "N",
      description =
          "By default one in 50000 operations, or in 1000 on nccl, and 2 at least from 2000 on.")
  @Nullable Integer kills;

  @Option(
      names = "--device",
      paramLabel = "DEVICE",
      description = "cpu or cuda:N. By default cpu for shm and tcp, and otherwise cuda:0.")
  @Nullable String device;

  @Option(
      names = "--patience",
      paramLabel = "SECONDS",
      description = "When an operation counts as hung; by default 20.")
  double patience = 20;

  @Option(
      names = "--python",
      paramLabel = "FILE",
      defaultValue = "${env:TENSOR_RELAY_PYTHON:-python3}",
      description = "Runs the Python rank; by default TENSOR_RELAY_PYTHON, or else python3.")
  String python = "python3";

  @Option(
      names = "--python-peer",
      paramLabel = "FOLDER",
      defaultValue = "${env:TENSOR_RELAY_PYTHON_PEER}",
      description = "Holds the package tensor_relay; by default that of the checkout or bundle.")
  @Nullable Path pythonPeer;

  @Option(names = "--no-python", description = "Leaves the Python rank out, which nccl needs.")
  boolean noPython;

  @Mixin CommonOptions common = new CommonOptions();

  @Spec @Nullable CommandSpec spec;

  private final Class<?> worker;

  private Soak(Class<?> worker) {
    this.worker = worker;
  }

  public static void main(String[] args) {
    Commands.runAndExit(commandLine(Worker.class), args);
  }

  /// The command, whose processes run the main class `worker`.
  static CommandLine commandLine(Class<?> worker) {
    return Commands.of(new Soak(worker));
  }

  @Override
  public Integer call() throws IOException, InterruptedException {
    CommandLine command = requireNonNull(spec).commandLine();
    Plan plan;
    try {
      plan = plan();
    } catch (IllegalArgumentException e) {
      throw new ParameterException(command, e.getMessage());
    }
    PythonRank pythonRank = new PythonRank(python, pythonPeer);
    if (plan.hasPython()) {
      pythonRank.check(plan.device());
    }
    Report report =
        new Coordinator(plan, worker, pythonRank, text -> Commands.complain(command, text)).run();
    command.getOut().println(common.json ? report.toJson() : report.toText());
    command.getOut().flush();
    return report.ledger().isClean() ? ExitCode.OK : ExitCode.SOFTWARE;
  }

  private Plan plan() {
    Commands.requireTransport(transport, TRANSPORTS);
    require(
        operations >= 1 && operations <= MAX_OPERATIONS,
        "--operations must be from 1 to " + MAX_OPERATIONS);
    require(
        kills == null || (kills >= 0 && kills <= operations),
        "--kills must be from 0 to the number of operations");
    require(patience >= 0.1 && patience <= 3600, "--patience must be from 0.1 to 3600");
    require(noPython || !transport.equals("nccl"), "the Python peer has no nccl: add --no-python");
    boolean onHost = transport.equals("shm") || transport.equals("tcp");
    int usualKills =
        operations < 2000
            ? 0
            : Math.max(2, operations / (transport.equals("nccl") ? 1000 : 50_000));
    return new Plan(
        transport,
        device != null ? Device.parse(device) : onHost ? Device.cpu() : Device.cuda(0),
        operations,
        kills != null ? kills : usualKills,
        seed,
        common.ncclLibrary,
        Duration.ofNanos((long) (patience * 1e9)),
        !noPython);
  }
}
