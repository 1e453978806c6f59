package io.tensorrelay.reactive.safetensors;

import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.FileSystemException;
import java.nio.file.NoSuchFileException;
import java.util.Objects;

/// A model could not be read or written. The message is one line, naming the file and the cause.
public final class SafetensorsException extends RuntimeException {
  private static final long serialVersionUID = 1L;
  private static final int MAX_QUOTED = 120;

  SafetensorsException(Object file, String problem) {
    super(oneLine(file + ": " + problem));
  }

  SafetensorsException(Object file, IOException cause) {
    super(oneLine(file + ": " + describe(cause)), cause);
  }

  /// Quotes text from a file, which may be of any length.
  static String quote(String text) {
    return "'" + (text.length() > MAX_QUOTED ? text.substring(0, MAX_QUOTED) + "..." : text) + "'";
  }

  private static String oneLine(String text) {
    return text.replaceAll("[\\p{Cc}\\p{Zl}\\p{Zp}]", "?");
  }

  static String describe(IOException error) {
    return switch (error) {
      case NoSuchFileException _ -> "no such file or folder";
      case AccessDeniedException _ -> "permission denied";
      case FileSystemException e when e.getReason() != null -> e.getReason();
      default -> Objects.requireNonNullElse(error.getMessage(), error.getClass().getSimpleName());
    };
  }
}
