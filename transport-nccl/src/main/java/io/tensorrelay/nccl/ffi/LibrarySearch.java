package io.tensorrelay.nccl.ffi;

import io.tensorrelay.error.NativeFailureException;
import java.io.File;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.StringJoiner;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Where to look for one library: at the path that an option or a variable gives, and only without
/// one on the loader's path and in the usual folders.
///
/// @param title what messages call it
public record LibrarySearch(
    String title, String fileName, String option, String variable, Supplier<List<Path>> folders) {
  /// A path that the user gave, and the setting that gave it.
  record Choice(String location, String setting) {}

  @Nullable Choice choice(Map<String, String> options, Map<String, String> environment) {
    String path = options.get(option);
    if (path != null && !path.isBlank()) {
      return new Choice(path, "the option " + option);
    }
    path = environment.get(variable);
    return path == null || path.isBlank() ? null : new Choice(path, variable);
  }

  Library load(Choice choice) {
    Library library = Library.open(choice.location());
    if (library == null) {
      throw new NativeFailureException(
          "cannot load "
              + title
              + ": tried "
              + describeFailure(choice.location())
              + ", as "
              + choice.setting()
              + " says, and nothing else");
    }
    return library;
  }

  Library search() {
    Library library = Library.open(fileName);
    if (library != null) {
      return library;
    }
    StringJoiner tried = new StringJoiner(", ").add(describeFailure(fileName));
    for (Path folder : folders.get()) {
      String path = folder.resolve(fileName).toString();
      library = Library.open(path);
      if (library != null) {
        return library;
      }
      tried.add(describeFailure(path));
    }
    throw new NativeFailureException(
        "cannot load "
            + title
            + ": tried "
            + tried
            + ". Give its path in "
            + variable
            + " or the option "
            + option);
  }

  /// Every copy that loads, the one that would be used first. Throws as that would. `witness` is
  /// any function of the library.
  List<Library> everyCopy(
      String witness, Map<String, String> options, Map<String, String> environment) {
    Choice choice = choice(options, environment);
    Library used = choice == null ? search() : load(choice);
    Stream<String> others =
        folders.get().stream().map(folder -> folder.resolve(fileName).toString());
    Set<Optional<MemorySegment>> seen = new HashSet<>();
    return Stream.concat(
            Stream.of(used),
            Stream.concat(Stream.of(fileName), others)
                .flatMap(path -> Stream.ofNullable(Library.open(path))))
        .filter(copy -> seen.add(copy.symbols().find(witness)))
        .toList();
  }

  private static String describeFailure(String location) {
    if (!location.contains("/")) {
      return location + " (not on the loader's path)";
    }
    return location
        + (new File(location).exists() ? " (not a loadable library)" : " (no such file)");
  }
}
