package io.tensorrelay.reactive.engine.wire;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.support.Damage;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.ByteArrayOutputStream;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/// Seeded frames with every kind of field, whole and damaged, fed in pieces of random sizes.
class CodecFuzzTest {
  private static final int SEEDS = 20_000;
  private static final int[] LETTERS = "az09 \n\u001b\0é世😀".codePoints().toArray();

  private record Fields(
      FrameType type,
      long number,
      String name,
      Map<String, String> attributes,
      TensorSpec spec,
      Reason reason) {
    static Fields of(SplittableRandom random) {
      Map<String, String> attributes = new HashMap<>();
      IntStream.range(0, random.nextInt(4))
          .forEach(_ -> attributes.put(text(random), text(random)));
      long[] dims = random.longs(random.nextInt(4), 0, 1000).map(dim -> 8 * dim).toArray();
      TensorSpec spec =
          new TensorSpec(
              text(random),
              pick(DType.values(), random),
              dims.length == 0 ? Shape.of(8) : Shape.of(dims));
      return new Fields(
          pick(FrameType.values(), random),
          random.nextLong(),
          text(random),
          attributes,
          spec,
          new Reason(pick(Reason.Kind.values(), random), Limits.printable(text(random))));
    }

    static Fields read(FrameType type, FrameReader frame) {
      return new Fields(
          type, frame.i64(), frame.name(), frame.attributes(), frame.spec(), frame.reason());
    }

    void write(FrameWriter out) {
      out.begin(type)
          .i64(number)
          .string(name)
          .attributes(attributes)
          .spec(spec)
          .reason(reason)
          .end();
    }
  }

  private static <T> T pick(T[] values, SplittableRandom random) {
    return values[random.nextInt(values.length)];
  }

  private static String text(SplittableRandom random) {
    int[] letters =
        random.ints(random.nextInt(12), 0, LETTERS.length).map(i -> LETTERS[i]).toArray();
    return new String(letters, 0, letters.length);
  }

  /// Drains the writer into a pipe that takes a little at a time.
  private static byte[] encode(List<Fields> frames, SplittableRandom random) {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    Pipe pipe =
        (Pipe)
            Proxy.newProxyInstance(
                Pipe.class.getClassLoader(),
                new Class<?>[] {Pipe.class},
                (_, _, write) -> {
                  int taken = random.nextInt((int) write[2] + 1);
                  bytes.write((byte[]) write[0], (int) write[1], taken);
                  return taken;
                });
    FrameWriter out = new FrameWriter();
    for (Fields frame : frames) {
      frame.write(out);
      out.drainTo(pipe);
    }
    while (out.backlog() > 0) {
      out.drainTo(pipe);
    }
    return bytes.toByteArray();
  }

  private static List<Fields> decode(byte[] bytes, SplittableRandom random) {
    List<Fields> frames = new ArrayList<>();
    FrameDecoder decoder =
        new FrameDecoder(Limits.FRAME_BYTES, (type, frame) -> frames.add(Fields.read(type, frame)));
    for (int at = 0, length; at < bytes.length; at += length) {
      length = Math.min(bytes.length - at, 1 + random.nextInt(random.nextBoolean() ? 5 : 500));
      decoder.feed(ByteBuffer.wrap(bytes, at, length));
    }
    return frames;
  }

  @Test
  void framesComeBackHoweverTheyAreCut() {
    for (int seed = 0; seed < SEEDS / 10; seed++) {
      SplittableRandom random = new SplittableRandom(seed);
      List<Fields> frames = Stream.generate(() -> Fields.of(random)).limit(5).toList();

      assertThat(decode(encode(frames, random), random)).as("seed %d", seed).isEqualTo(frames);
    }
  }

  @Test
  void damagedFramesAreReadAsSomethingSafeOrRefusedAsAProtocolError() {
    int refused = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
      SplittableRandom random = new SplittableRandom(seed);
      byte[] whole = encode(List.of(Fields.of(random), Fields.of(random)), random);
      try {
        for (Fields frame : decode(Damage.of(whole, whole.length, random), random)) {
          assertThat(frame.spec().byteSize()).as("seed %d", seed).isNotNegative();
          assertThat(frame.reason().text().codePoints().noneMatch(Character::isISOControl))
              .as("seed %d", seed)
              .isTrue();
        }
      } catch (ProtocolException e) {
        refused++;
      } catch (RuntimeException e) {
        throw new AssertionError("seed " + seed, e);
      }
    }
    assertThat(refused).isBetween(SEEDS / 10, SEEDS * 9 / 10);
  }
}
