package io.tensorrelay.spi;

/// One fact about this host, for diagnostics.
///
/// @param advice how to mend it, or empty if nothing is wrong
public record Finding(String subject, String detail, String advice) {
  public static Finding fine(String subject, String detail) {
    return new Finding(subject, detail, "");
  }
}
