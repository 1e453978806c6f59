package io.tensorrelay.benchmarks.calls;

import io.tensorrelay.Transport;
import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.harness.Session;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.StringJoiner;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// Runs the same gateway work on services or named streams and then on gRPC, and compares the two.
public final class CallsBench {
  public static final int USUAL_CALLS = 256;
  public static final String USUAL_BYTES = "8KiB";

  private static final String SCRIPT = "calls_worker.py";
  private static final int MAX_CALLS = 4096;

  /// Within what gRPC takes by default.
  private static final int MAX_BYTES = 1 << 20;

  private final Plan plan;
  private final String transport;
  private final Python python;
  private final boolean namedStreams;

  public CallsBench(Plan plan, String transport, boolean namedStreams, Python python) {
    Commands.requireTransport(transport, List.of(Transport.AUTO, "shm", "tcp"));
    Commands.require(
        plan.streams() >= 1 && plan.streams() <= MAX_CALLS,
        "--streams must be from 1 to " + MAX_CALLS + " calls");
    Commands.require(
        plan.bytes() >= Gateway.STAMP_BYTES && plan.bytes() <= MAX_BYTES,
        "a call's --bytes must be from " + Gateway.STAMP_BYTES + " to 1MiB");
    this.plan = plan;
    this.transport = transport;
    this.python = python;
    this.namedStreams = namedStreams;
  }

  /// Returns the report. `log` hears why gRPC was left out, if it was.
  public String run(boolean json, Consumer<String> log) throws IOException, InterruptedException {
    python
        .problemWith("import tensor_relay")
        .ifPresent(cause -> {
          throw new IllegalStateException(
              "'"
                  + python.executable()
                  + "' cannot run the worker: "
                  + cause
                  + "\nIt needs Python 3.11 with NumPy and tensor_relay. Name one with --python.");
        });
    Optional<String> absent = whyNoGrpc();
    absent.ifPresent(why -> log.accept("gRPC is left out: " + why));

    Figures figures =
        namedStreams
            ? measure(StreamGateway.class, transport, "streams")
            : measure(ServiceGateway.class, transport, "services");
    CallCosts ours = CallCosts.of(figures);
    CallCosts grpc =
        absent.isEmpty() ? CallCosts.of(measure(GrpcGateway.class, "tcp", "grpc")) : null;
    return json ? toJson(figures.text("messages"), ours, grpc) : toText(ours, grpc);
  }

  private Optional<String> whyNoGrpc() throws InterruptedException {
    if (CallsBench.class.getResource("/io/grpc/Grpc.class") == null) {
      return Optional.of(
          "grpc-java is not on the class path. The GPU bundle leaves it out for its size, so run this from a checkout");
    }
    return python
        .problemWith("import grpc.aio")
        .map(cause ->
            "'" + python.executable() + "' has no grpcio (" + cause + "). Install it with pip");
  }

  private Figures measure(Class<?> gateway, String over, String carrier)
      throws IOException, InterruptedException {
    Contender pair =
        folder -> {
          Python.unpack(CallsBench.class, List.of(SCRIPT), folder);
          return List.of(
              Worker.command(gateway, folder, over),
              python.command(
                  List.of(folder.resolve(SCRIPT).toString(), folder.toString(), carrier, over)));
        };
    try (Session session = Session.start(pair)) {
      return session.run(plan);
    }
  }

  private String toText(CallCosts ours, @Nullable CallCosts grpc) {
    StringJoiner text = new StringJoiner("\n");
    text.add(
        "%s on cpu: %s calls, each yielding %s bytes every %s ms"
            .formatted(transport, plan.streams(), plan.bytes(), Gateway.TICK.toMillis()));
    text.add(
        "%-14s%14s%14s%14s%15s"
            .formatted("", "p50 late us", "p99 late us", "JVM CPU us", "Python CPU us"));
    text.add(ours.toRow("TensorRelay"));
    if (grpc != null) {
      text.add(grpc.toRow("gRPC")).add(ours.over(grpc).toRow("ratio"));
    }
    return text.add("CPU time is for each message").toString();
  }

  private String toJson(String messages, CallCosts ours, @Nullable CallCosts grpc) {
    StringJoiner json = new StringJoiner(",", "{", "}");
    json.add(
        "\"transport\":\"%s\",\"device\":\"cpu\",\"case\":\"calls\",\"bytes\":%s,\"streams\":%s,\"count\":%s"
            .formatted(transport, plan.bytes(), plan.streams(), messages));
    json.add(ours.toMembers("us"));
    if (grpc != null) {
      json.add("\"grpc\":{" + grpc.toMembers("us") + "}").add(ours.over(grpc).toMembers("ratio"));
    }
    return json.toString();
  }
}
