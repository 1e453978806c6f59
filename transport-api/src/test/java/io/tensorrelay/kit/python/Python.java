package io.tensorrelay.kit.python;

/// The Python that tests start.
public final class Python {
  private Python() {}

  /// The variable `TENSOR_RELAY_PYTHON`, or else `python3`, to be found on the `PATH`.
  public static String executable() {
    String chosen = System.getenv("TENSOR_RELAY_PYTHON");
    return chosen == null || chosen.isBlank() ? "python3" : chosen;
  }
}
