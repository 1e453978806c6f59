package io.tensorrelay.spring;

/// A property or a route's method is wrong. The message names it first.
final class SetupException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  SetupException(String subject, String problem) {
    super(subject + ": " + problem);
  }

  SetupException(String subject, RuntimeException cause) {
    super(subject + ": " + cause.getMessage(), cause);
  }
}
