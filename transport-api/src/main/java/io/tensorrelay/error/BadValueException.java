package io.tensorrelay.error;

/// A message lacks a value, or a value is not of the type that it is read as. A handler that lets
/// it through answers `INVALID_ARGUMENT`, with its message.
public final class BadValueException extends IllegalArgumentException {
  private static final long serialVersionUID = 1L;

  public BadValueException(String message) {
    super(message);
  }
}
