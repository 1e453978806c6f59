package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.benchmarks.soak.Operation.Way;
import java.util.Optional;

/// A stream's name, which tells its receiver how to take it and how it may end.
///
/// @param elements how many come before a normal end, or [#ANY], [#CUT] or [#UNWANTED]
record StreamName(Way way, int firstId, int peer, int elements) {
  /// It ends normally, and failed puts may have left gaps.
  static final int ANY = -1;

  /// Its sender never ends it normally.
  static final int CUT = -2;

  /// Its receiver, a Java rank, asks for nothing.
  static final int UNWANTED = -3;

  static StreamName parse(String name) {
    String[] words = name.split(" ", -1);
    return new StreamName(
        Way.valueOf(words[0]),
        Integer.parseInt(words[1]),
        Integer.parseInt(words[2]),
        Integer.parseInt(words[3]));
  }

  /// What is wrong with a normal end after so many elements.
  Optional<String> faultOfEnd(long received) {
    return elements == ANY || elements == received
        ? Optional.empty()
        : Optional.of(
            "stream '"
                + this
                + "' looked complete after "
                + received
                + (elements == CUT ? ", though it was cut short" : " of " + elements));
  }

  @Override
  public String toString() {
    return way + " " + firstId + " " + peer + " " + elements;
  }
}
