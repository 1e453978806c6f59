package io.tensorrelay.reactive.engine.memory;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import org.junit.jupiter.api.Test;

class VariedSizesTest {
  private static final long MIB = 1 << 20;

  private int slabsMade;
  private final Memories memories =
      new Memories(this::addressesOnly, null, 256 * MIB, new Workers(Runnable::run));
  private final Pool pool = memories.pool(Device.cpu());

  @SuppressWarnings("restricted") // Nothing touches it.
  private Allocation addressesOnly(long bytes) {
    MemorySegment memory = MemorySegment.ofAddress((long) ++slabsMade << 40).reinterpret(bytes);
    return new Allocation(new Region(memory, null), "", () -> {});
  }

  @Test
  void smallerTensorsAreCutFromASlabThatIsThere() {
    pool.take(128 * MIB).run();
    SplittableRandom random = new SplittableRandom(1);
    for (int i = 0; i < 1000; i++) {
      pool.take(random.nextLong(MIB + 1, 128 * MIB + 1)).run();
    }

    assertThat(slabsMade).isEqualTo(1);
  }

  @Test
  void freedNeighboursMakeRoomForALargerOne() {
    pool.take(12 * MIB).run();
    List<Block> thirds = List.of(pool.take(4 * MIB), pool.take(3 * MIB), pool.take(4 * MIB));
    thirds.get(0).run();
    thirds.get(2).run();
    assertThat(pool.tryTake(5 * MIB)).isNull();

    thirds.get(1).run();

    assertThat(pool.tryTake(12 * MIB)).isNotNull();
  }

  @Test
  void aSmallTensorDoesNotKeepAHugeSlab() {
    pool.take(4096 * MIB).run();
    pool.take(2 * MIB);
    for (int second = 0; second < 3; second++) {
      memories.tick();
    }

    assertThat(pool.allocatedBytes()).isEqualTo(2 * MIB);
  }

  @Test
  void blocksNeverOverlapAndAllMemoryGoesBackWhenIdle() {
    SplittableRandom random = new SplittableRandom(2);
    List<Block> held = new ArrayList<>();
    for (int i = 0; i < 5000; i++) {
      if (held.size() > random.nextInt(40)) {
        held.remove(random.nextInt(held.size())).run();
        continue;
      }
      Block block = pool.take(1 + random.nextLong(1L << random.nextInt(18, 30)));
      long start = block.span().address();
      long end = start + block.span().bytes();
      assertThat(end).isLessThanOrEqualTo(block.slab().address() + block.slab().byteSize());
      assertThat(held)
          .noneMatch(other ->
              other.span().address() < end
                  && start < other.span().address() + other.span().bytes());
      held.add(block);
    }
    held.forEach(Block::run);
    for (int second = 0; second < 30; second++) {
      memories.tick();
    }

    assertThat(pool.usedBytes()).isZero();
    assertThat(pool.allocatedBytes()).isZero();
  }
}
