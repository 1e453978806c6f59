package io.tensorrelay.nccl.cuda;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.nccl.ffi.Driver;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;

/// The copy kernels of one GPU, and the sizes that they share with `copy.cu`.
///
/// They are loaded with the GPU, because loading blocks while an NCCL kernel waits for a peer.
record Kernels(long batch, long runs) {
  static final int THREADS = 256;
  static final long BLOCK_BYTES = 32 << 10;
  static final int BATCH_COPIES = 64;

  static int blocks(long bytes) {
    return Math.toIntExact(Math.ceilDiv(bytes, BLOCK_BYTES));
  }

  /// Needs a current context.
  static Kernels load(Driver driver) {
    try (InputStream ptx = requireNonNull(Kernels.class.getResourceAsStream("copy.ptx"))) {
      long module = driver.loadModule(new String(ptx.readAllBytes(), StandardCharsets.US_ASCII));
      return new Kernels(
          driver.function(module, "copy_batch"), driver.function(module, "copy_runs"));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
