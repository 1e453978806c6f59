package io.tensorrelay.nccl.ffi;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.NativeFailureException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/// The JDK's own libraries stand in for NVIDIA's.
class LibrarySlotTest {
  private static final Path JDK_LIB = Path.of(System.getProperty("java.home"), "lib");
  private static final String WITNESS = "ZIP_Open";
  private static final String REAL = JDK_LIB.resolve("libzip.so").toString();

  @TempDir Path folder;

  private LibrarySlot<String> slot() {
    return new LibrarySlot<>(
        new LibrarySearch(
            "the sample",
            "libsample.so.7",
            "sample.library",
            "SAMPLE_LIBRARY",
            () -> List.of(folder.resolve("none"), folder)),
        WITNESS,
        library -> {
          var _ = library.function(WITNESS);
          return library.location();
        });
  }

  private String install() throws IOException {
    return Files.copy(Path.of(REAL), folder.resolve("libsample.so.7")).toString();
  }

  @Test
  void listsEverythingItTried() throws IOException {
    Files.write(folder.resolve("libsample.so.7"), Files.readAllBytes(Path.of(REAL)));
    try (FileChannel file =
        FileChannel.open(folder.resolve("libsample.so.7"), StandardOpenOption.WRITE)) {
      file.write(ByteBuffer.wrap(new byte[] {1}), 0);
    }

    assertThatThrownBy(() -> slot().get(Map.of(), Map.of()))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll(
            "cannot load the sample",
            "libsample.so.7 (not on the loader's path)",
            folder + "/none/libsample.so.7 (no such file)",
            folder + "/libsample.so.7 (not a loadable library)",
            "SAMPLE_LIBRARY",
            "sample.library");
  }

  @Test
  void findsItInAUsualFolderAfterAFailure() throws IOException {
    LibrarySlot<String> slot = slot();
    assertThatThrownBy(() -> slot.get(Map.of(), Map.of()))
        .isInstanceOf(NativeFailureException.class);

    String installed = install();

    assertThat(slot.get(Map.of(), Map.of())).isEqualTo(installed);
  }

  @Test
  void prefersTheOptionToTheVariableAndTheVariableToASearch() throws IOException {
    install();

    assertThat(slot().get(Map.of("sample.library", REAL), Map.of("SAMPLE_LIBRARY", "/none.so")))
        .isEqualTo(REAL);
    assertThat(slot().get(Map.of(), Map.of("SAMPLE_LIBRARY", REAL))).isEqualTo(REAL);
  }

  @Test
  void anExplicitPathNeverFallsBack() throws IOException {
    install();

    assertThatThrownBy(
            () -> slot().get(Map.of("sample.library", "/none.so"), Map.of("SAMPLE_LIBRARY", REAL)))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll("/none.so (no such file)", "the option sample.library");
  }

  @Test
  void refusesASecondCopyButNotASecondName() throws IOException {
    String installed = install();
    String link =
        Files.createSymbolicLink(folder.resolve("link.so"), Path.of(installed)).toString();
    LibrarySlot<String> slot = slot();
    assertThat(slot.get(Map.of(), Map.of())).isEqualTo(installed);

    assertThat(slot.get(Map.of("sample.library", link), Map.of())).isEqualTo(installed);
    for (String other : List.of(REAL, "/none.so")) {
      assertThatThrownBy(() -> slot.get(Map.of("sample.library", other), Map.of()))
          .isInstanceOf(NativeFailureException.class)
          .hasMessageContainingAll(other, "already loaded", installed);
    }
  }

  @Test
  void namesTheFunctionThatAWrongLibraryLacks() {
    String wrong = JDK_LIB.resolve("libjimage.so").toString();

    assertThatThrownBy(() -> slot().get(Map.of("sample.library", wrong), Map.of()))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll(wrong, "has no function " + WITNESS);
  }

  @Test
  void looksForNcclInTheActivePythonEnvironment() throws IOException {
    Path wheel =
        Files.createDirectories(folder.resolve("lib/python3.12/site-packages/nvidia/nccl/lib"));

    assertThat(UsualFolders.ofPackage("nccl", Map.of("VIRTUAL_ENV", folder.toString())))
        .startsWith(folder.resolve("lib"), wheel);
  }
}
