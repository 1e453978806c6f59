package io.tensorrelay.nccl.cuda;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.nccl.ffi.Driver;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;

/// The kernels of one GPU, and the sizes that they share with `copy.cu`.
///
/// They are loaded with the GPU, because loading blocks while an NCCL kernel waits for a peer.
///
/// They ship as PTX, with their source beside it.
record Kernels(long batch, long runs, long raise) {
  static final int THREADS = 256;
  static final long BLOCK_BYTES = 32 << 10;
  static final int BATCH_COPIES = 64;

  static int blocks(long bytes) {
    return Math.toIntExact(Math.ceilDiv(bytes, BLOCK_BYTES));
  }

  /// Needs a current context.
  static Kernels load(Driver driver) {
    long copies = module(driver, "copy.ptx");
    return new Kernels(
        driver.function(copies, "copy_batch"),
        driver.function(copies, "copy_runs"),
        driver.function(module(driver, "raise.ptx"), "raise_word"));
  }

  private static long module(Driver driver, String name) {
    try (InputStream ptx = requireNonNull(Kernels.class.getResourceAsStream(name))) {
      return driver.loadModule(new String(ptx.readAllBytes(), StandardCharsets.US_ASCII));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
