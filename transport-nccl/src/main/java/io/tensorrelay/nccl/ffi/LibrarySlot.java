package io.tensorrelay.nccl.ffi;

import io.tensorrelay.error.NativeFailureException;
import java.util.Map;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Holds the process's one copy of a library. A failed load is not remembered. Thread-safe.
///
/// @param <T> the library's binding
public final class LibrarySlot<T> {
  private static final Logger LOG = Loggers.getLogger(LibrarySlot.class);

  private record Loaded<T>(Library library, T binding) {}

  private final LibrarySearch search;
  private final String witness;
  private final Function<Library, T> bind;
  private @Nullable Loaded<T> loaded;

  /// `witness` is any function of the library: two names for one copy give it the same address.
  public LibrarySlot(LibrarySearch search, String witness, Function<Library, T> bind) {
    this.search = search;
    this.witness = witness;
    this.bind = bind;
  }

  public synchronized T get(Map<String, String> options, Map<String, String> environment) {
    LibrarySearch.Choice choice = search.choice(options, environment);
    if (loaded == null) {
      Library library = choice == null ? search.search() : search.load(choice);
      loaded = new Loaded<>(library, bind.apply(library));
      LOG.debug("Loaded {} from {}", search.title(), library.location());
    } else if (choice != null && !isSameCopy(choice, loaded.library())) {
      throw new NativeFailureException(
          "cannot load "
              + search.title()
              + " from "
              + choice.location()
              + ", as "
              + choice.setting()
              + " says: this process has already loaded another copy, "
              + loaded.library().location());
    }
    return loaded.binding();
  }

  private boolean isSameCopy(LibrarySearch.Choice choice, Library library) {
    if (choice.location().equals(library.location())) {
      return true;
    }
    // Only the loader knows which file a bare name stood for.
    Library other = Library.open(choice.location());
    return other != null && other.symbols().find(witness).equals(library.symbols().find(witness));
  }
}
