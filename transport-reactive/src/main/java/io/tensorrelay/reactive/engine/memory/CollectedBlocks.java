package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.internal.Collected;
import io.tensorrelay.spi.Accelerator;
import java.util.concurrent.Executor;
import org.jspecify.annotations.Nullable;

/// Blocks of host memory that the garbage collector frees.
///
/// Plain messages land here, outside the pools. Since only the heap prompts a collection, each
/// allocation makes as much garbage there.
record CollectedBlocks(@Nullable Accelerator gpu, Executor workers) implements BlockSource {
  // Zeroing more would hold the loop for too long.
  private static final long QUICK_BYTES = 1 << 20;

  @Override
  public @Nullable Block tryTake(long bytes) {
    return bytes > QUICK_BYTES ? null : take(bytes);
  }

  @Override
  public Block take(long bytes) {
    try {
      return new Block(Collected.allocate(bytes, gpu));
    } catch (OutOfMemoryError e) {
      throw new RejectedException("no room for " + bytes + " bytes: " + e.getMessage(), true);
    }
  }

  @Override
  public void grow(Runnable task) {
    workers.execute(task);
  }
}
