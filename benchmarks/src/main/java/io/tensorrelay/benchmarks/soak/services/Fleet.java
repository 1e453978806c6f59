package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.harness.SteadyJvm;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.TimeoutException;
import java.util.stream.Stream;

/// The servers of a run. Each has a seat, where a new one with a new id and port replaces it.
final class Fleet implements AutoCloseable {
  static final String PYTHON_PREFIX = "python-";

  /// The seat whose server is never replaced, and whose growth is measured.
  static final int SURVIVOR = 0;

  private static final int JAVA_SEATS = 3;
  private static final List<String> SCRIPTS = List.of("soak_server.py", "soak_script.py");

  private final ServicePlan plan;
  private final Class<?> main;
  private final Python python;
  private final Path folder;
  private final Path sharedMemory;
  private final Findings findings;
  private final List<SoakProcess> all = new ArrayList<>();
  private final List<SoakProcess> seated = new ArrayList<>();

  Fleet(
      ServicePlan plan,
      Class<?> main,
      Python python,
      Path folder,
      Path sharedMemory,
      Findings findings) {
    this.plan = plan;
    this.main = main;
    this.python = python;
    this.folder = folder;
    this.sharedMemory = sharedMemory;
    this.findings = findings;
  }

  void start() throws IOException {
    Python.unpack(Fleet.class, SCRIPTS, folder);
    for (int seat = 0; seat < JAVA_SEATS + (plan.hasPython() ? 1 : 0); seat++) {
      seated.add(spawn(seat));
    }
  }

  /// Starts a server that can take this seat. No client knows of it yet.
  SoakProcess spawn(int seat) throws IOException {
    String id = (seat < JAVA_SEATS ? "java-" : PYTHON_PREFIX) + all.size();
    List<String> arguments =
        new ArrayList<>(List.of(id, logOf(id).toString(), sharedMemory.toString()));
    ProcessBuilder command;
    if (seat < JAVA_SEATS) {
      arguments.addAll(plan.toArguments());
      command = SteadyJvm.command(main, plan.optimises(seat == SURVIVOR), arguments);
    } else {
      arguments.addFirst(folder.resolve(SCRIPTS.getFirst()).toString());
      Stream.<Object>of(
              plan.transport(),
              plan.device(),
              plan.patience().toMillis() / 1e3,
              plan.timeout().toSeconds())
          .forEach(each -> arguments.add(each.toString()));
      command = python.command(arguments);
    }
    all.add(new SoakProcess(id, command, findings));
    return all.getLast();
  }

  /// The seat of the server that goes at this turn. Each but the survivor's has a kill and then a
  /// drain, the last seat first.
  int victimAt(int turn) {
    return seated.size() - 1 - turn / 2 % (seated.size() - 1);
  }

  void seat(int seat, SoakProcess server) {
    seated.set(seat, server);
  }

  List<SoakProcess> seated() {
    return List.copyOf(seated);
  }

  /// The order that tells the clients where the seated servers are.
  String addresses() throws InterruptedException, TimeoutException {
    StringJoiner order = new StringJoiner(" ").add(Orders.SERVERS);
    for (SoakProcess server : seated) {
      order.add(server.ready());
    }
    return order.toString();
  }

  /// Reads what every server has recorded, reports the calls that ran twice, and returns those that
  /// ran.
  BitSet readLogs() throws IOException {
    BitSet ran = new BitSet();
    for (SoakProcess server : all) {
      IdLog.read(logOf(server.name()))
          .forEach(id -> {
            if (ran.get(id)) {
              findings.add(
                  Finding.RUN_TWICE,
                  "call " + id + " ran on " + server.name() + ", and not only once");
            }
            ran.set(id);
          });
    }
    return ran;
  }

  private Path logOf(String id) {
    return folder.resolve(id + ".ran");
  }

  @Override
  public void close() {
    all.forEach(SoakProcess::kill);
  }
}
