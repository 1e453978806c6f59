package io.tensorrelay.reactive.safetensors;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.tensorrelay.reactive.testing.TestRelays;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.nio.file.attribute.FileTime;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import java.util.StringJoiner;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;

/// Headers here are written with apostrophes for quotes, and `@` for a tensor of one byte.
class SafetensorsReaderTest {
  @TempDir Path folder;

  private static byte[] bytes(String header, String data) {
    byte[] json =
        header
            .replace("@", "{'dtype':'U8','shape':[1],'data_offsets':[0,1]}")
            .replace('\'', '"')
            .getBytes(UTF_8);
    return ByteBuffer.allocate(8 + json.length + data.length())
        .order(ByteOrder.LITTLE_ENDIAN)
        .putLong(json.length)
        .put(json)
        .put(data.getBytes(UTF_8))
        .array();
  }

  private Path file(String name, String header, String data) throws IOException {
    return Files.write(folder.resolve(name), bytes(header, data));
  }

  private Path index(String weightMap) throws IOException {
    return Files.writeString(
        folder.resolve("model.safetensors.index.json"),
        ("{'metadata':{'total_size':2},'weight_map':" + weightMap + "}").replace('\'', '"'));
  }

  /// Each tensor as `name=data`.
  private static String contents(Path model) {
    try (SafetensorsReader reader = SafetensorsReader.open(model)) {
      StringJoiner all = new StringJoiner(" ");
      for (TensorSpec spec : reader.manifest().tensors()) {
        byte[] data = new byte[(int) spec.byteSize()];
        reader.read(spec.name(), 0, MemorySegment.ofArray(data));
        all.add(spec.name() + "=" + new String(data, UTF_8));
      }
      return all.toString();
    }
  }

  private static void assertRefused(Path model, Path named, String cause) {
    assertThatThrownBy(() -> SafetensorsReader.open(model))
        .isInstanceOf(SafetensorsException.class)
        .hasMessageStartingWith(named + ": ")
        .hasMessageContaining(cause)
        .hasMessageNotContaining("\n");
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          {}                                                                  | "" | ""
          "  {'a' : @, '__metadata__':null}   "                               | x  | a=x
          {'':@}                                                              | x  | =x
          {'é\\ud83d\\ude00':@}                                               | x  | é😀=x
          {'b':{'dtype':'I8','shape':[],'data_offsets':[1,2]},'a':@}          | xy | a=x b=y
          {'a':@,'e':{'dtype':'F32','shape':[2,0],'data_offsets':[0,0]}}      | x  | e= a=x
          {'a':{'x':[{}],'dtype':'F4','shape':[2,2],'data_offsets':[0,2]}}    | xy | a=xy
          {'a':@,'a':{'dtype':'I8','shape':[2],'data_offsets':[0,2]}}         | xy | a=xy
          {'a':[{'U8':null},[1],[0,1]]}                                       | x  | a=x
          """)
  void acceptsWhatTheLibraryAccepts(String header, String data, String expected)
      throws IOException {
    assertThat(contents(file("m", header, data))).isEqualTo(expected);
  }

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      quoteCharacter = '"',
      textBlock =
          """
          {'a':@}                                                       | "" | truncated
          {'a':@}                                                       | xy | trailing bytes
          {'a':@                                                        | x  | invalid JSON
          {'a':@}{}                                                     | x  | more follows
          []                                                            | "" | not an object
          ""                                                            | "" | not an object
          {'a':@,'b\\n':@}                                              | x  | 'a' and 'b?' overlap
          {'a':{'dtype':'U8','shape':[1],'data_offsets':[1,2]}}         | xy | gap of 1 bytes
          {'a':{'dtype':'F32','shape':[1],'data_offsets':[0,1]}}        | x  | takes 4 bytes
          {'a':{'dtype':'uint8','shape':[1],'data_offsets':[0,1]}}      | x  | unknown: 'uint8'
          {'a':{'dtype':'F4','shape':[1],'data_offsets':[0,1]}}         | x  | whole number of bytes
          {'a':{'dtype':'U8','shape':[-1],'data_offsets':[0,1]}}        | x  | whole numbers
          {'a':{'dtype':'U8','shape':[1.0],'data_offsets':[0,1]}}       | x  | whole numbers
          {'a':{'dtype':'U8','shape':[1]}}                              | x  | needs a dtype
          {'a':['U8',[4294967296,4294967296],[0,0]]}                    | "" | overflows
          {'__metadata__':{'k':1}}                                      | "" | not a string
          {'\\ud800':@}                                                 | x  | surrogate
          """)
  void refusesABadHeaderInOneLine(String header, String data, String cause) throws IOException {
    Path model = file("m", header, data);
    assertRefused(model, model, cause);
  }

  @Test
  void refusesWhatIsNoModel() throws IOException {
    Path model = folder.resolve("m");
    assertRefused(model, model, "no such file");
    assertRefused(folder, folder, "holds no *.safetensors");
    assertRefused(Files.writeString(model, ""), model, "truncated");
    assertRefused(Files.write(model, Arrays.copyOf(bytes("{'a':@}", ""), 20)), model, "truncated");
    assertRefused(Files.writeString(model, "<html>Not found"), model, "not a safetensors file");
    Files.writeString(model, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
    assertRefused(model, model, "Git LFS pointer");
  }

  @Test
  void acceptsALongName() throws IOException {
    String name = "n".repeat(100_000);
    assertThat(contents(file("m", "{'" + name + "':@}", "x"))).isEqualTo(name + "=x");
  }

  @Test
  void joinsShardsThroughTheLinksOfACache() throws IOException {
    Path snapshot = Files.createDirectory(folder.resolve("snapshot"));
    Path index = index("{'a':'1.safetensors','b':'2.safetensors'}");
    Files.createSymbolicLink(snapshot.resolve(index.getFileName()), index);
    Files.createSymbolicLink(
        snapshot.resolve("1.safetensors"), file("x", "{'a':@,'__metadata__':{'k':'1'}}", "x"));
    Files.createSymbolicLink(
        snapshot.resolve("2.safetensors"),
        file("y", "{'b':@,'__metadata__':{'k':'1','l':'2'}}", "y"));
    assertThat(contents(snapshot)).isEqualTo("a=x b=y");
    try (var reader = SafetensorsReader.open(snapshot.resolve(index.getFileName()))) {
      assertThat(reader.manifest().metadata()).isEqualTo(Map.of("k", "1", "l", "2"));
    }
  }

  @Test
  void refusesAnIndexThatDisagreesWithItsShards() throws IOException {
    Path shard = file("1.safetensors", "{'a':@}", "x");
    assertRefused(index("{'a':'2.safetensors'}"), folder.resolve("2.safetensors"), "missing");
    assertRefused(index("{'b':'1.safetensors'}"), shard, "lacks tensor 'b'");
    Path index = index("{'a':'../1.safetensors'}");
    assertRefused(index, index, "outside its folder");
    assertRefused(index("[]"), index, "not an object");
  }

  @Test
  void aFolderWithoutAnIndexMustHoldOneWholeModel() throws IOException {
    Path only = file("model.safetensors", "{'a':@}", "x");
    assertThat(contents(folder)).isEqualTo("a=x");
    file("model-00001-of-00002.safetensors", "{'a':@}", "x");
    assertRefused(folder, folder, "name the one you mean");
    Files.delete(only);
    assertRefused(folder, folder, "only the shard");
  }

  @Test
  void readsPastFourGibibytes() throws IOException {
    long size = 5L << 30;
    Path model = file("m", "{'a':['U8',[" + size + "],[0," + size + "]]}", "");
    try (FileChannel sparse = FileChannel.open(model, StandardOpenOption.WRITE)) {
      sparse.write(ByteBuffer.wrap(new byte[] {7}), sparse.size() + size - 1);
    }
    byte[] tail = new byte[2];
    try (SafetensorsReader reader = SafetensorsReader.open(model)) {
      reader.read("a", size - 2, MemorySegment.ofArray(tail));
    }
    assertThat(tail).containsExactly(0, 7);
  }

  @Test
  void aDamagedFileIsReadWholeOrRefusedInOneLine() throws IOException {
    byte[] valid =
        bytes(
            "{'__metadata__':{'k':'v'},'a':@,'b':{'dtype':'F16','shape':[2,1],"
                + "'data_offsets':[1,5]},'c':['F6_E2M3',[4],[5,8]]}",
            "abcdefgh");
    String likely = "{}[]\",:-.e0123456789\\ ";
    Random random = new Random(20261225);
    int accepted = 0;
    for (int round = 0; round < 5000; round++) {
      byte[] damaged =
          Arrays.copyOf(valid, round % 10 == 0 ? 1 + random.nextInt(200) : valid.length);
      for (int flips = 1 + random.nextInt(3); flips > 0; flips--) {
        damaged[random.nextInt(damaged.length)] =
            (byte)
                (random.nextBoolean()
                    ? random.nextInt()
                    : likely.charAt(random.nextInt(likely.length())));
      }
      Path model = Files.write(folder.resolve("m" + round), damaged);
      try {
        assertThat(contents(model)).contains("=");
        accepted++;
      } catch (SafetensorsException e) {
        assertThat(e.getMessage()).startsWith(model + ": ").doesNotContainPattern("\\p{Cc}");
      }
      Files.delete(model);
    }
    assertThat(accepted).isBetween(10, 2500);
  }

  @Test
  void refusesShardsWhoseMetadataDisagree() throws IOException {
    file("1.safetensors", "{'a':@,'__metadata__':{'step':'100'}}", "x");
    Path second = file("2.safetensors", "{'b':@,'__metadata__':{'step':'200'}}", "y");

    assertRefused(
        index("{'a':'1.safetensors','b':'2.safetensors'}"), second, "'step' is '200', but '100'");
  }

  @Test
  void aFolderWithTwoSavesIsRefusedUnlessOnlyTheIndexOfOneIsLeft() throws IOException {
    Path shard = file("1.safetensors", "{'a':@}", "o");
    Path index = index("{'a':'1.safetensors'}");
    file("model.safetensors", "{'a':@}", "n");

    assertRefused(
        folder, folder, "'model.safetensors' and the shards of 'model.safetensors.index.json'");
    assertThat(contents(index)).isEqualTo("a=o");
    Files.delete(shard);
    assertThat(contents(folder)).isEqualTo("a=n");
    index("{'a':'model.safetensors'}");
    assertThat(contents(folder)).isEqualTo("a=n");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "// saved by hand",
        "\"x\": NaN",
        "\"x\": +1",
        "'x': 1",
        "\"x\": 01",
        "\"x\": 1,}",
        "\"x\": [1}"
      })
  void anIndexThatIsNotJsonIsRefusedWithItsLine(String second) throws IOException {
    Path index =
        Files.writeString(folder.resolve("model.safetensors.index.json"), "{\n" + second + "\n}");

    assertRefused(folder, index, "invalid JSON at line 2");
    assertThat(catchThrowable(() -> contents(folder)).getMessage())
        .doesNotContain("Feature", "enable", "Source");
  }

  @Test
  void readsAnIndexWithAByteOrderMark() throws IOException {
    file("1.safetensors", "{'a':@}", "x");
    Path index = index("{'a':'1.safetensors'}");
    Files.writeString(index, "\uFEFF" + Files.readString(index));

    assertThat(contents(folder)).isEqualTo("a=x");
  }

  @Test
  void aFileThatIsOverwrittenInPlaceFailsAndOneThatIsReplacedStaysWhole() throws IOException {
    byte[] data = new byte[1];
    Path model = file("m", "{'a':@}", "1");
    try (SafetensorsReader reader = SafetensorsReader.open(model)) {
      FileTime saved = Files.getLastModifiedTime(model);
      Files.setLastModifiedTime(file("m", "{'a':@}", "2"), saved);
      assertThatThrownBy(() -> reader.read("a", 0, MemorySegment.ofArray(data)))
          .hasMessage(model + ": it changed while it was being read");
    }
    try (SafetensorsReader reader = SafetensorsReader.open(model)) {
      Files.move(file("n", "{'a':@}", "3"), model, StandardCopyOption.ATOMIC_MOVE);
      reader.read("a", 0, MemorySegment.ofArray(data));
      assertThat(data).containsExactly('2');
    }
  }

  @Test
  void anInterruptEndsOnlyTheReadThatItHits() throws IOException {
    byte[] data = new byte[1];
    try (SafetensorsReader reader = SafetensorsReader.open(file("m", "{'a':@}", "x"))) {
      Thread.currentThread().interrupt();
      assertThatThrownBy(() -> reader.read("a", 0, MemorySegment.ofArray(data)))
          .hasMessageContaining("interrupted");
      assertThat(Thread.interrupted()).isTrue();

      reader.read("a", 0, MemorySegment.ofArray(data));
      assertThat(data).containsExactly('x');
    }
  }

  @Test
  void doesNotFillATensorThatAPutHolds() throws IOException {
    try (TestRelays relays = TestRelays.pair();
        Tensor tensor = relays.rank(0).allocate(DType.UINT8, Shape.of(1));
        SafetensorsReader reader = SafetensorsReader.open(file("m", "{'a':@}", "x"))) {
      Disposable put = relays.rank(0).put(tensor).subscribe();
      assertThatThrownBy(() -> reader.read("a", 0, tensor))
          .hasMessageContaining("a transfer is still");
      put.dispose();
      reader.read("a", 0, tensor);
      assertThat(tensor.toByteArray()).containsExactly('x');
    }
  }
}
