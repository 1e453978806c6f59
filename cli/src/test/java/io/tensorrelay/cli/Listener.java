package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.cli.python.Scripts;
import java.io.IOException;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/// A `listen` in a process of its own, which is ready.
record Listener(Cli cli, String address) implements AutoCloseable {
  private static final Pattern READY =
      Pattern.compile("listening on (127\\.0\\.0\\.1:[1-9][0-9]*) as .+");

  enum Language {
    JAVA,
    PYTHON;

    Cli listen(Object... arguments) throws IOException {
      List<String> words =
          Stream.concat(Stream.of("listen"), Stream.of(arguments).map(String::valueOf)).toList();
      ProcessBuilder command =
          this == JAVA
              ? Cli.java(Main.class, words)
              : Scripts.python(
                      Stream.concat(Stream.of("-m", "tensor_relay"), words.stream())
                          .toArray(String[]::new))
                  .redirectErrorStream(false);
      return new Cli(command, _ -> {}, _ -> {});
    }
  }

  static Listener of(Cli cli) throws Exception {
    try {
      Matcher ready = READY.matcher(cli.firstLine());
      assertThat(ready.matches())
          .as("%s", cli.firstLine().isEmpty() ? cli.err() : cli.firstLine())
          .isTrue();
      return new Listener(cli, ready.group(1));
    } catch (Exception | AssertionError e) {
      cli.close();
      throw e;
    }
  }

  /// Through the handle, which leaves its output readable.
  void terminate() {
    cli.process().toHandle().destroy();
  }

  @Override
  public void close() {
    cli.close();
  }
}
