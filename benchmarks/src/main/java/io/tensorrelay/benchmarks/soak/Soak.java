package io.tensorrelay.benchmarks.soak;

import static io.tensorrelay.benchmarks.harness.Commands.require;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.CommonOptions;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.harness.SoakResult;
import io.tensorrelay.benchmarks.soak.services.ServicePlan;
import io.tensorrelay.benchmarks.soak.services.ServiceSoak;
import io.tensorrelay.benchmarks.soak.services.SoakServer;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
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
  private static final List<String> TRANSPORTS = List.of("shm", "tcp", "ucx", "cuda-ipc", "nccl");
  private static final int MAX_OPERATIONS = 1_000_000_000;

  @Option(
      names = "--services",
      description =
          "Runs clients and servers in place of ranks, under kills, drains, hang-ups and deadlines. An operation is then a call.")
  boolean services;

  @Option(
      names = "--transport",
      paramLabel = "NAME",
      description = "shm (the default), tcp, ucx, cuda-ipc or nccl.")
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
          "By default one in 50000 operations, or in 1000 on nccl, and 2 at least from 2000 on. With --services, each is followed by a drain.")
  @Nullable Integer kills;

  @Option(
      names = "--device",
      paramLabel = "DEVICE",
      description = "cpu or cuda:N. By default cpu for shm, tcp and ucx, and otherwise cuda:0.")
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
      description =
          "Runs the Python rank or server; by default TENSOR_RELAY_PYTHON, or else python3.")
  String python = "python3";

  @Option(
      names = "--python-peer",
      paramLabel = "FOLDER",
      defaultValue = "${env:TENSOR_RELAY_PYTHON_PEER}",
      description = "Holds the package tensor_relay; by default that of the checkout or bundle.")
  @Nullable Path pythonPeer;

  @Option(names = "--no-python", description = "Leaves Python out, which nccl needs.")
  boolean noPython;

  @Mixin CommonOptions common = new CommonOptions();

  @Spec @Nullable CommandSpec spec;

  private final Class<?> worker;
  private final Class<?> server;

  private Soak(Class<?> worker, Class<?> server) {
    this.server = server;
    this.worker = worker;
  }

  public static void main(String[] args) {
    Commands.runAndExit(commandLine(Worker.class, SoakServer.class), args);
  }

  /// The command, whose ranks run the main class `worker`, and whose Java servers `server`.
  static CommandLine commandLine(Class<?> worker, Class<?> server) {
    return Commands.of(new Soak(worker, server));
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
    Python interpreter = new Python(python, pythonPeer);
    PythonRank pythonRank = new PythonRank(interpreter);
    if (plan.hasPython()) {
      pythonRank.check(plan.device());
    }
    Consumer<String> log = text -> Commands.complain(command, text);
    SoakResult result =
        services
            ? new ServiceSoak(servicePlan(plan), server, interpreter, log).run()
            : new Coordinator(plan, worker, pythonRank, log).run();
    command.getOut().println(common.json ? result.toJson() : result.toText());
    command.getOut().flush();
    return result.isClean() ? ExitCode.OK : ExitCode.SOFTWARE;
  }

  private static ServicePlan servicePlan(Plan plan) {
    return new ServicePlan(
        plan.transport(),
        plan.device(),
        plan.operations(),
        plan.kills(),
        plan.seed(),
        plan.patience(),
        plan.hasPython());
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
    require(!services || !transport.equals("nccl"), "--services runs on shm, tcp, ucx or cuda-ipc");
    require(noPython || !transport.equals("nccl"), "the Python peer has no nccl: add --no-python");
    boolean onHost = List.of("shm", "tcp", "ucx").contains(transport);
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
