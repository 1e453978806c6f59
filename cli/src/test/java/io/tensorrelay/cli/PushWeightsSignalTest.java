package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.weights.WeightPush;
import io.tensorrelay.spi.Backend;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/// Signals to `push-weights`, with the stand-ins and the model of a GPU from the engine's tests.
@Tag("slow")
@Timeout(120)
class PushWeightsSignalTest {
  private static final Duration LIMIT = Duration.ofSeconds(50);
  private static final String STAND_IN = "io.tensorrelay.reactive.weights.StandInProcess";

  @TempDir Path folder;
  private final List<Spawned> processes = new ArrayList<>();
  private String classPath;

  @BeforeEach
  void installTheModelOfAGpu() throws Exception {
    Path services = Files.createDirectories(folder.resolve("META-INF/services"));
    Files.writeString(services.resolve(Backend.class.getName()), STAND_IN + "$Installed");
    Path engine =
        Path.of(WeightPush.class.getProtectionDomain().getCodeSource().getLocation().toURI());
    classPath =
        String.join(
            ":",
            folder.toString(),
            System.getProperty("java.class.path"),
            engine.resolveSibling("test-classes").toString());
    Models.write(folder.resolve("model.safetensors"), Models.of(4, 4096));
  }

  @AfterEach
  void endProcesses() {
    processes.forEach(Spawned::close);
  }

  @ParameterizedTest
  @CsvSource({
    "INT, 130, sglang, /update_weights_from_distributed",
    "TERM, 143, vllm, /update_weights"
  })
  void inMidPushItSaysHowEachServerWasLeft(String signal, int code, String engine, String update)
      throws Exception {
    Spawned servers = java(List.of(STAND_IN, update));
    List<String> urls = await(servers, "listening ", 2);
    Spawned push = push("nothing", engine, urls);
    await(servers, "hanging ", 1);

    stop(push, signal, code);
    String state = "paused, with an incomplete update: do not resume it (buckets confirmed: ";
    assertThat(push.lines("  " + urls.get(0))).singleElement().asString().contains("is " + state);
    assertThat(push.lines("  " + urls.get(1)))
        .containsExactly(
            " does not answer, and was last " + state + "1); POST " + update + ": no reply yet");
    servers.writeLine("");
    assertThat(await(servers, "state ", 2))
        .containsExactly("paused=true updating=false", "paused=true updating=true");
  }

  @Test
  void beforeTheFirstRequestItSaysThatNoServerWasTouched() throws Exception {
    Spawned servers = java(List.of(STAND_IN, "/unused"));
    List<String> urls = await(servers, "listening ", 2);
    Spawned push = push("copy", "vllm", urls);
    await(push, "opened ", 1);

    stop(push, "TERM", 143);
    for (String url : urls) {
      assertThat(push.lines("  " + url))
          .containsExactly(" is not paused by this push, with the weights that it had");
    }
  }

  @Test
  void aDriverThatNeverReturnsStillLetsItExitAndSayWhy() throws Exception {
    assertThat(terminatedWhileStuckIn("open").lines("tensor-relay: "))
        .containsExactly("the push did not stop within 20 s, so the servers' states are not known");
  }

  @Test
  void aStalledTerminalStillLetsItExit() throws Exception {
    assertThat(terminatedWhileStuckIn("output").lines("tensor-relay: ")).isEmpty();
  }

  @Test
  void anErrorThatFollowsTheSignalIsPrinted() throws Exception {
    assertThat(terminatedWhileStuckIn("exit").lines("tensor-relay: "))
        .singleElement()
        .asString()
        .contains("the driver failed late");
  }

  private Spawned terminatedWhileStuckIn(String step) throws Exception {
    Spawned push = push(step, "vllm", await(java(List.of(STAND_IN, "/unused")), "listening ", 2));
    await(push, "opened ", 1);
    push.signal("TERM");
    assertThat(push.exitCode(LIMIT)).as(push.output()).isEqualTo(143);
    return push;
  }

  private Spawned push(String stuck, String engine, List<String> urls) {
    List<String> line = new ArrayList<>(List.of("-Dstuck=" + stuck, Main.class.getName()));
    line.addAll(List.of("push-weights", folder.toString(), "--engine", engine, "--bucket=4KiB"));
    urls.forEach(url -> line.add("--server=" + url));
    return java(line);
  }

  private void stop(Spawned push, String signal, int code) throws Exception {
    push.signal(signal);
    assertThat(push.exitCode(LIMIT)).as(push.output()).isEqualTo(code);
    assertThat(push.lines("tensor-relay: "))
        .as(push.output())
        .containsExactly("the push was stopped");
    assertThat(push.output()).doesNotContain("\tat ", "Pushed");
  }

  private Spawned java(List<String> arguments) {
    List<String> command =
        new ArrayList<>(
            List.of(
                // A build that runs in a shell's background would pass on that SIGINT is ignored.
                "env",
                "--default-signal=INT",
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "--enable-native-access=ALL-UNNAMED",
                "-XX:TieredStopAtLevel=1"));
    command.addAll(arguments);
    processes.add(new Spawned(folder, Map.of("CLASSPATH", classPath), command));
    return processes.getLast();
  }

  private static List<String> await(Spawned process, String prefix, int count) {
    Wait.until(prefix, LIMIT, () -> process.lines(prefix).size() == count || !process.isAlive());
    assertThat(process.lines(prefix)).as(process.output()).hasSize(count);
    return process.lines(prefix);
  }
}
