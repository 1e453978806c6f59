package io.tensorrelay.nccl.provider;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.spi.PairedTransport;
import java.lang.foreign.MemorySegment;
import java.util.Arrays;
import java.util.Map;
import java.util.SplittableRandom;

/// Shorthands for tests of the SPI on the first GPU.
final class Gpus {
  private Gpus() {}

  static Accelerator gpu() {
    return new CudaBackend().open(0, Map.of());
  }

  static MappingTransport ipc() {
    return (MappingTransport) gpu().transport("cuda-ipc", Map.of());
  }

  static PairedTransport nccl() {
    return (PairedTransport) gpu().transport("nccl", Map.of());
  }

  static byte[] random(int bytes, long seed) {
    byte[] values = new byte[bytes];
    new SplittableRandom(seed).nextBytes(values);
    return values;
  }

  /// A new allocation that holds `random(bytes, seed)`.
  static long upload(int bytes, long seed) {
    long address = gpu().allocate(bytes);
    gpu().write(address, MemorySegment.ofArray(random(bytes, seed)));
    return address;
  }

  static void assertHolds(long address, int bytes, long seed) {
    byte[] values = new byte[bytes];
    gpu().read(address, MemorySegment.ofArray(values));
    assertThat(Arrays.mismatch(values, random(bytes, seed)))
        .as("the first wrong byte")
        .isEqualTo(-1);
  }
}
