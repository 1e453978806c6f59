package io.tensorrelay.benchmarks.soak;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.soak.services.FaultyServer;
import io.tensorrelay.benchmarks.soak.services.SoakServer;
import io.tensorrelay.kit.ucx.NeedsUcx;
import io.tensorrelay.tensor.Device;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.util.EnumSet;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Assumptions;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Tag("slow")
class SoakTest {
  /// What a short run may not meet, since it depends on timing or on who is chosen.
  private static final EnumSet<Activity> BY_CHANCE =
      EnumSet.of(
          Activity.OVERWRITES_REFUSED,
          Activity.GROUP_OVERWRITES,
          Activity.GROUP_OVERWRITES_REFUSED,
          Activity.GROUPS_BROKEN,
          Activity.POLL_TIMEOUTS,
          Activity.KEYED_DUPLICATES,
          Activity.KEY_MISMATCHES,
          Activity.KEYED_RETRIES_TO_PYTHON,
          Activity.PYTHON_SAFE_RETRIES);

  private final StringWriter out = new StringWriter();
  private final StringWriter err = new StringWriter();

  /// `main` is that of the ranks, or of the servers.
  private int soak(Class<?> main, String arguments) {
    return Soak.commandLine(main, main)
        .setOut(new PrintWriter(out))
        .setErr(new PrintWriter(err))
        .execute(arguments.split(" ", -1));
  }

  /// The options for the Python rank. Without a Python for it, the test is skipped.
  private static String python() throws InterruptedException {
    Path peer = Path.of("../python");
    if (System.getenv("TENSOR_RELAY_PYTHON") == null) {
      try {
        new PythonRank(new Python("python3", peer)).check(Device.cpu());
      } catch (IllegalStateException e) {
        Assumptions.abort(e.getMessage());
      }
    }
    return " --python-peer " + peer;
  }

  private long count(String name) {
    Matcher number = Pattern.compile("\"" + name + "\":([0-9]+)").matcher(out.toString());
    assertThat(number.find()).as("%s in %s", name, out).isTrue();
    return Long.parseLong(number.group(1));
  }

  @Test
  @Timeout(120)
  void aShortSoakOnShmIsClean() throws InterruptedException {
    assertClean("shm");
  }

  @Test
  @Timeout(120)
  void aShortSoakOnTcpIsClean() throws InterruptedException {
    assertClean("tcp");
  }

  @Test
  @NeedsUcx
  @Timeout(120)
  void aShortSoakOnUcxIsClean() throws InterruptedException {
    assertClean("ucx");
  }

  private void assertClean(String transport) throws InterruptedException {
    int exit =
        soak(
            Worker.class,
            "--transport " + transport + " --operations 20000 --seed 7 --json" + python());

    assertThat(exit).as("%s%s", out, err).isZero();
    assertThat(count("operations")).isEqualTo(20_000);
    assertThat(count("delivered")).isGreaterThanOrEqualTo(10_000);
    assertThat(count("cancelled")).isGreaterThanOrEqualTo(2_000);
    assertThat(count("timed_out")).isPositive();
    assertThat(count("kills")).isEqualTo(2);
    assertThat(EnumSet.complementOf(BY_CHANCE)).allMatch(activity -> count(activity.label()) > 0);
    assertThat(count("descriptors")).isPositive();
    assertThat(count("native_bytes")).isPositive();
  }

  @Test
  @Timeout(120)
  void plantedFaultsAreReported() {
    int exit = soak(FaultyWorker.class, "--operations 1000 --patience 2 --no-python --json");

    assertThat(exit).isEqualTo(1);
    assertThat(List.of(count("wrong"), count("hung"), count("leaked")))
        .allMatch(count -> count > 0);
    assertThat(err.toString())
        .contains(
            "differs at byte",
            "hung: rank 0: get",
            "leaked: rank 0: it holds",
            "leaked: heap_bytes grew");
  }

  @Test
  @Timeout(120)
  void brokenPromisesAreReported() throws InterruptedException {
    int exit = soak(UntruthfulWorker.class, "--operations 40000 --kills 0 --json" + python());

    assertThat(exit).isEqualTo(1);
    assertThat(count("hung")).isZero();
    assertThat(count("leaked")).as("%s", err).isEqualTo(Plan.JAVA_RANKS);
    assertThat(count("handles_reclaimed")).isPositive();
    assertThat(err.toString())
        .contains(
            "though it was cut short",
            "arrived twice",
            "another tensor completed under the key",
            "should never have come",
            "differs at byte",
            "Tensor float64[3] on cpu was never closed",
            "the all-reduce differs",
            "the all-gather differs",
            "the message differs",
            "the cancelled broadcast differs",
            "had to refuse",
            "the symmetric put differs",
            "the symmetric get differs",
            "the cancelled symmetric put differs",
            "a wait passed without its signal")
        .containsPattern("Python.*looked complete");
  }

  @Test
  @NeedsUcx
  @Timeout(200)
  void aShortSoakOfServicesOnUcxIsClean() throws InterruptedException {
    aShortSoakOfServicesIsClean("ucx");
  }

  @ParameterizedTest
  @ValueSource(strings = {"shm", "tcp"})
  @Timeout(200)
  void aShortSoakOfServicesIsClean(String transport) throws InterruptedException {
    int exit =
        soak(
            SoakServer.class,
            "--services --operations 4000 --kills 1 --json --transport " + transport + python());

    assertThat(exit).as("%s%s", out, err).isZero();
    assertThat(count("calls")).isEqualTo(4000);
    assertThat(count("ok")).isGreaterThan(2500);
    assertThat(
            List.of(
                "aborted",
                "cancelled",
                "deadline_exceeded",
                "overwrites",
                "python_calls",
                "kills",
                "drains",
                "descriptors"))
        .allMatch(name -> count(name) > 0);
  }

  @Test
  @Timeout(200)
  void aFaultyServerIsReported() {
    int exit =
        soak(
            FaultyServer.class,
            "--services --operations 2000 --kills 0 --patience 4 --no-python --json");

    assertThat(exit).isEqualTo(1);
    assertThat(List.of("wrong", "hung", "run_twice", "leaked")).allMatch(name -> count(name) > 0);
    assertThat(err.toString())
        .contains(
            "differs at byte",
            "status=UNAVAILABLE",
            "status=OK",
            "has not ended",
            "not only once",
            "it holds");
  }

  @Test
  void aPythonThatCannotBeARankFailsTheRun() {
    assertThat(soak(Worker.class, "--python /no/python")).isEqualTo(1);
    assertThat(err.toString()).contains("'/no/python' cannot run the Python rank", "--no-python");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "--transport udp",
        "--operations 0",
        "--kills -1",
        "--device moon",
        "--transport nccl",
        "--services --transport nccl --no-python"
      })
  void badUsageExitsWithTwo(String arguments) {
    assertThat(soak(Worker.class, arguments)).isEqualTo(2);
    assertThat(err.toString()).startsWith("tensor-relay: ");
  }
}
