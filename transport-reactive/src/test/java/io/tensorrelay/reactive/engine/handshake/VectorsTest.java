package io.tensorrelay.reactive.engine.handshake;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Pipe;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/// The vectors that the Python peer's codec is tested with too.
class VectorsTest {
  private static final HexFormat HEX = HexFormat.of();

  private record Field(Object expected, Function<FrameReader, Object> read) {}

  private static Map<String, List<String>> rows() throws IOException {
    Map<String, List<String>> rows = new LinkedHashMap<>();
    for (String line : Files.readAllLines(Path.of("../docs/protocol-vectors.txt"))) {
      if (!line.isEmpty() && !line.startsWith("#")) {
        List<String> words = List.of(line.split(" ", -1));
        rows.put(words.getFirst(), words.subList(1, words.size()));
      }
    }
    return rows;
  }

  @Test
  void everyFrameIsWrittenAndReadAsItsVector() throws IOException {
    Map<String, List<String>> frames = rows();
    frames.keySet().removeAll(List.of("dtypes", "proof"));
    assertThat(frames).isNotEmpty();
    frames.forEach((name, row) -> {
      FrameWriter out = new FrameWriter().begin(FrameType.valueOf(row.getFirst()));
      List<Field> fields =
          row.subList(1, row.size() - 1).stream().map(field -> write(out, field)).toList();
      out.end();
      assertThat(hexOf(out)).as(name).isEqualTo(row.getLast());

      List<Object> read = new ArrayList<>();
      new FrameDecoder(
              Limits.FRAME_BYTES,
              (type, frame) -> {
                fields.forEach(field -> read.add(field.read().apply(frame)));
                return read.add(type.name());
              })
          .feed(ByteBuffer.wrap(HEX.parseHex(row.getLast())));
      assertThat(read)
          .as(name)
          .isEqualTo(
              Stream.concat(fields.stream().map(Field::expected), Stream.of(row.getFirst()))
                  .toList());
    });
  }

  @Test
  void dtypesAndTheProof() throws IOException {
    assertThat(rows().get("dtypes"))
        .isEqualTo(
            IntStream.range(0, DType.values().length)
                .mapToObj(DType::ofCode)
                .map(dtype -> dtype + ":" + dtype.bits())
                .toList());
    List<String> row = rows().get("proof");
    assertThat(new Secret(row.get(0)).proof(row.get(1), pairs(row.get(2)), pairs(row.get(3))))
        .isEqualTo(row.get(4));
  }

  private static Field write(FrameWriter out, String field) {
    String text = field.substring(field.indexOf(':') + 1);
    List<String> parts = List.of(text.split(",", -1));
    return switch (field.substring(0, field.indexOf(':'))) {
      case "u8" -> {
        out.u8(Integer.parseInt(text));
        yield new Field(Integer.valueOf(text), FrameReader::u8);
      }
      case "i32" -> {
        out.i32(Integer.parseInt(text));
        yield new Field(Integer.valueOf(text), FrameReader::i32);
      }
      case "i64" -> {
        out.i64(Long.parseLong(text));
        yield new Field(Long.valueOf(text), FrameReader::i64);
      }
      case "str" -> {
        out.string(text);
        yield new Field(text, FrameReader::name);
      }
      case "blob" -> {
        out.blob(HEX.parseHex(text));
        yield new Field(text, frame -> HEX.formatHex(frame.blob(1024)));
      }
      case "raw" -> {
        byte[] bytes = new byte[text.length() / 2];
        out.payload(MemorySegment.ofArray(HEX.parseHex(text)), 0, bytes.length);
        yield new Field(
            text,
            frame -> {
              frame.payload(MemorySegment.ofArray(bytes), 0, bytes.length);
              return HEX.formatHex(bytes);
            });
      }
      case "attrs" -> {
        out.attributes(pairs(text));
        yield new Field(pairs(text), FrameReader::attributes);
      }
      case "reason" -> {
        Reason reason =
            new Reason(Reason.Kind.valueOf(parts.get(0).toUpperCase(Locale.ROOT)), parts.get(1));
        out.reason(reason);
        yield new Field(reason, FrameReader::reason);
      }
      case "spec" -> {
        Shape shape = Shape.of(parts.stream().skip(2).mapToLong(Long::parseLong).toArray());
        TensorSpec spec = new TensorSpec(parts.get(0), DType.parse(parts.get(1)), shape);
        out.spec(spec);
        yield new Field(spec, FrameReader::spec);
      }
      default -> throw new IllegalArgumentException(field);
    };
  }

  private static Map<String, String> pairs(String text) {
    Map<String, String> pairs = new LinkedHashMap<>();
    Stream.of(text.split(",", -1))
        .filter(pair -> !pair.isEmpty())
        .map(pair -> pair.split("=", -1))
        .forEach(pair -> pairs.put(pair[0], pair[1]));
    return pairs;
  }

  private static String hexOf(FrameWriter out) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    out.drainTo(
        (Pipe)
            Proxy.newProxyInstance(
                Pipe.class.getClassLoader(),
                new Class<?>[] {Pipe.class},
                (_, _, write) -> {
                  bytes.write((byte[]) write[0], (int) write[1], (int) write[2]);
                  return write[2];
                }));
    return HEX.formatHex(bytes.toByteArray());
  }
}
