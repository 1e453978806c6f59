package io.tensorrelay.reactive.safetensors;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class SafetensorsWriterTest {
  private static final Manifest ONE =
      new Manifest(List.of(new TensorSpec("a", DType.UINT8, Shape.of(2))), null);

  @TempDir Path folder;

  @Test
  void everyDTypeComesBackAlignedAndEqual() {
    List<TensorSpec> specs = new ArrayList<>();
    for (DType dtype : DType.values()) {
      specs.add(new TensorSpec("\"😀\n" + dtype, dtype, Shape.of(dtype.bits() < 8 ? 4 : 3, 1)));
    }
    specs.add(new TensorSpec("", DType.FLOAT32, Shape.of(0)));
    specs.add(new TensorSpec("scalar", DType.INT64, Shape.scalar()));
    Manifest manifest = new Manifest(specs, Map.of("format", "pt"));
    assertThat(Manifest.fromJson(manifest.toJson())).isEqualTo(manifest);

    Path path = folder.resolve("m");
    try (SafetensorsWriter writer = SafetensorsWriter.create(path, manifest)) {
      specs.forEach(spec -> writer.write(spec.name(), MemorySegment.ofArray(data(spec))));
      writer.commit();
    }
    try (SafetensorsReader reader = SafetensorsReader.open(path)) {
      assertThat(reader.manifest().tensors()).containsExactlyInAnyOrderElementsOf(specs);
      assertThat(reader.manifest().metadata()).isEqualTo(manifest.metadata());
      long offset = 0;
      for (TensorSpec spec : reader.manifest().tensors()) {
        assertThat(offset % Math.ceilDiv(spec.dtype().bits(), 8)).isZero();
        offset += spec.byteSize();
        MemorySegment memory = Arena.ofAuto().allocate(spec.byteSize());
        try (Tensor tensor = Tensor.wrap(memory, spec.dtype(), spec.shape())) {
          reader.read(spec.name(), 0, tensor);
          assertThat(tensor.toByteArray()).isEqualTo(data(spec));
        }
      }
    }
  }

  private static byte[] data(TensorSpec spec) {
    byte[] data = new byte[(int) spec.byteSize()];
    new Random(spec.name().hashCode()).nextBytes(data);
    return data;
  }

  @Test
  void anUnfinishedFileNeverAppears() throws IOException {
    Path path = Files.writeString(folder.resolve("m"), "old");
    try (SafetensorsWriter writer = SafetensorsWriter.create(path, ONE)) {
      writer.write("a", MemorySegment.ofArray(new byte[1]));
      assertThatThrownBy(writer::commit).hasMessageContaining("still lacks 1 bytes");
      assertThatThrownBy(() -> writer.write("a", MemorySegment.ofArray(new byte[2])))
          .hasMessageContaining("room for 1 bytes");
    }
    assertThat(path).hasContent("old");
    assertThat(folder.toFile().list()).containsExactly("m");
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void replacesTheFileBehindALinkAndKeepsItsMode(boolean unnamed) throws IOException {
    Path real = Files.writeString(folder.resolve("real"), "old");
    Files.setPosixFilePermissions(real, PosixFilePermissions.fromString("rw-------"));
    Path link = Files.createSymbolicLink(folder.resolve("link"), real);
    PendingFile.create(link, unnamed, PendingFile.Renamer.ATOMIC).close();
    try (PendingFile file = PendingFile.create(link, unnamed, PendingFile.Renamer.ATOMIC)) {
      file.channel().write(ByteBuffer.wrap(new byte[] {'n'}));
      assertThat(real).hasContent("old");
      file.publish();
    }
    assertThat(link).isSymbolicLink().hasContent("n");
    assertThat(PosixFilePermissions.toString(Files.getPosixFilePermissions(real)))
        .isEqualTo("rw-------");
    assertThat(folder.toFile().list()).containsExactlyInAnyOrder("real", "link");
  }

  @Test
  void refusesAPlaceWhereNoFileCanBe() {
    assertThatThrownBy(() -> SafetensorsWriter.checkWritable(folder))
        .hasMessage(folder + ": it is a folder");
    assertThatThrownBy(() -> SafetensorsWriter.checkWritable(folder.resolve("absent/m")))
        .hasMessageEndingWith("absent/m: no such file or folder");
  }

  @Test
  void refusesAFolderThatCannotRenameBeforeAnythingIsWritten() {
    PendingFile.Renamer objectStore =
        (_, _) -> {
          throw new IOException("Function not implemented");
        };

    assertThatThrownBy(() -> PendingFile.create(folder.resolve("m"), true, objectStore))
        .hasMessageContaining("cannot rename files");
    assertThat(folder).isEmptyDirectory();
  }

  @Test
  void keepsAWholeFileThatCannotTakeItsName() throws IOException {
    Path path = folder.resolve("m");
    String message;
    try (SafetensorsWriter writer = SafetensorsWriter.create(path, ONE)) {
      writer.write("a", MemorySegment.ofArray(new byte[2]));
      Files.createDirectory(path);
      message = catchThrowable(writer::commit).getMessage();
    }

    Path kept = Path.of(message.split("the whole model is in ", 2)[1]);
    try (SafetensorsReader reader = SafetensorsReader.open(kept)) {
      assertThat(reader.manifest()).isEqualTo(ONE);
    }
  }
}
