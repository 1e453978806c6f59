package io.tensorrelay.nccl.ffi;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import org.jspecify.annotations.Nullable;

/// A loaded shared library. It is never unloaded, since its threads may outlive every relay.
///
/// @param location the path or name that it was loaded by
public record Library(String location, SymbolLookup symbols) {
  /// Loads by path or, for a bare name, through the system's loader. Null if that fails.
  @SuppressWarnings("restricted")
  static @Nullable Library open(String location) {
    try {
      return new Library(location, SymbolLookup.libraryLookup(location, Arena.global()));
    } catch (IllegalArgumentException e) {
      return null;
    } catch (IllegalCallerException e) {
      throw new NativeFailureException(
          "cannot load "
              + location
              + ": start Java with --enable-native-access=io.tensorrelay.nccl, or =ALL-UNNAMED on the class path",
          Arrival.NO,
          e);
    }
  }

  public MemorySegment function(String name) {
    return symbols
        .find(name)
        .orElseThrow(() ->
            new NativeFailureException(
                location + " has no function " + name + ": it is another library, or too old"));
  }
}
