package io.tensorrelay.reactive.model;

import io.tensorrelay.reactive.support.Damage;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.function.Function;

/// Now and then damages, drops, repeats or replays a frame.
final class Spoiler implements Function<byte[], List<byte[]>> {
  private final SplittableRandom random;
  private final int oneIn;
  private final List<byte[]> seen = new ArrayList<>();

  Spoiler(SplittableRandom random, int oneIn) {
    this.random = random;
    this.oneIn = oneIn;
  }

  @Override
  public List<byte[]> apply(byte[] body) {
    seen.add(body);
    return random.nextInt(oneIn) == 0 ? spoil(body) : List.of(body);
  }

  private List<byte[]> spoil(byte[] body) {
    byte[] earlier = seen.get(random.nextInt(seen.size()));
    return switch (random.nextInt(8)) {
      case 0 -> List.of();
      case 1 -> List.of(body, body);
      case 2 -> List.of(earlier, body);
      case 3 -> List.of(Damage.of(earlier, 128, random), body);
      case 4 -> {
        // The same transfer or stream, under another frame's type.
        byte[] retyped = body.clone();
        retyped[0] = earlier[0];
        yield random.nextBoolean() ? List.of(retyped, body) : List.of(body, retyped);
      }
      default -> List.of(Damage.of(body, 128, random));
    };
  }
}
