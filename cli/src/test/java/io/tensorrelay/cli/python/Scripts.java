package io.tensorrelay.cli.python;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.python.Python;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/// Runs Python in the folder of the Python package, and tells it how to start this JVM.
public final class Scripts {
  private static final Path SOURCES =
      Path.of(System.getProperty("tensorrelay.pythonSources", "../python")).toAbsolutePath();
  private static final Path EXAMPLES =
      Path.of(System.getProperty("tensorrelay.pythonExamples", "../samples/python/examples"));

  private Scripts() {}

  public static String example(String name) {
    return EXAMPLES.resolve(name).toAbsolutePath().toString();
  }

  public static ProcessBuilder python(String... arguments) {
    List<String> command = new ArrayList<>(List.of(Python.executable()));
    command.addAll(List.of(arguments));
    ProcessBuilder builder = new ProcessBuilder(command).directory(SOURCES.toFile());
    builder
        .environment()
        .putAll(
            Map.of(
                "PYTHONPATH", SOURCES.toString(),
                "PYTHONUNBUFFERED", "1",
                "TEST_JAVA_HOME", System.getProperty("java.home"),
                "TEST_CLASS_PATH", System.getProperty("java.class.path")));
    return builder.redirectErrorStream(true);
  }

  /// Runs to the end, which must be a success, and returns the output.
  public static String run(String... arguments) throws IOException, InterruptedException {
    Path output = Files.createTempFile("tensor-relay-python", ".log");
    Process process = python(arguments).redirectOutput(output.toFile()).start();
    try {
      assertThat(process.waitFor()).as(Files.readString(output)).isZero();
      return Files.readString(output);
    } catch (InterruptedException e) {
      System.err.println(Files.readString(output));
      throw e;
    } finally {
      process.descendants().forEach(ProcessHandle::destroyForcibly);
      process.destroyForcibly();
      Files.delete(output);
    }
  }
}
