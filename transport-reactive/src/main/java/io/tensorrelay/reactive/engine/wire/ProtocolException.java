package io.tensorrelay.reactive.engine.wire;

/// A peer sent something that the protocol does not allow. It costs the link.
public final class ProtocolException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  public ProtocolException(String message) {
    super(message);
  }

  public static void check(boolean holds, String problem) {
    if (!holds) {
      throw new ProtocolException(problem);
    }
  }
}
