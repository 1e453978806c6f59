package io.tensorrelay.reactive.engine.memory;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.tensor.Device;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

class IdleCacheTest {
  private static final long SLAB = 2 << 20;

  private final List<Runnable> threads = new ArrayList<>();
  private final Memories memories =
      new Memories(Allocator.privateHost(null), null, 4 * SLAB, new Workers(threads::add));
  private final Pool pool = memories.pool(Device.cpu());

  private void burst(int slabs) {
    Stream.generate(() -> pool.take(SLAB)).limit(slabs).toList().forEach(Block::run);
  }

  private void tick(int seconds) {
    for (int i = 0; i < seconds; i++) {
      memories.tick();
      while (!threads.isEmpty()) {
        threads.removeFirst().run();
      }
    }
  }

  @Test
  void afterABurstItShrinksToItsSizeAndThenToWhatIsInUse() {
    burst(20);
    tick(3);
    assertThat(pool.allocatedBytes()).isEqualTo(4 * SLAB);

    for (int i = 0; i < 30; i++) {
      burst(1);
      tick(1);
    }
    assertThat(pool.allocatedBytes()).isEqualTo(SLAB);
    tick(30);
    assertThat(pool.allocatedBytes()).isZero();
  }

  @Test
  void aGrantsTensorIsCountedAfterItsClientHasGone() {
    Memories client = memories.newPart();
    Block held = client.newPart().pool(Device.cpu()).take(SLAB);
    client.closePools();
    tick(1);
    assertThat(memories.usedBytes()).isEqualTo(SLAB);

    held.run();
    assertThat(memories.usedBytes()).isZero();
  }

  @Test
  void manySlabsAreFreedOnOneThread() {
    burst(40);

    assertThat(pool.shrink()).isTrue();

    assertThat(threads).hasSize(1);
    tick(1);
    assertThat(pool.allocatedBytes()).isZero();
  }
}
