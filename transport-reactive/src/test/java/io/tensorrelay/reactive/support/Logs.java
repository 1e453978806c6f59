package io.tensorrelay.reactive.support;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;

/// Collects what is logged until it is closed.
public final class Logs implements AutoCloseable {
  private final PrintStream original = System.err;
  private final ByteArrayOutputStream bytes = new ByteArrayOutputStream();

  public Logs() {
    System.setErr(new PrintStream(bytes, true, StandardCharsets.UTF_8));
  }

  public String text() {
    return bytes.toString(StandardCharsets.UTF_8);
  }

  /// Fails if an error, or any stack trace, was logged.
  public void assertNothingUnexpected() {
    assertThat(text()).doesNotContain("] ERROR ", "\tat ");
  }

  @Override
  public void close() {
    System.setErr(original);
  }
}
