package io.tensorrelay.cli;

/// What the user named cannot be used, and no connection was tried.
final class BadInputException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  BadInputException(String message) {
    super(message);
  }

  BadInputException(RuntimeException cause) {
    super(cause.getMessage(), cause);
  }
}
