package io.tensorrelay.nccl.nvshmem;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.Map;
import org.junit.jupiter.api.Test;

class HeapLimitTest {
  @Test
  void theVariableThatCountsDependsOnWhetherTheHeapCanGrow() {
    assertThat(HeapLimit.of(Map.of("NVSHMEM_SYMMETRIC_SIZE", "1M"))).isEqualTo(128L << 30);
    assertThat(HeapLimit.of(Map.of("NVSHMEM_DISABLE_CUDA_VMM", "1"))).isEqualTo(1L << 30);
    assertThat(
            HeapLimit.of(
                Map.of("NVSHMEM_DISABLE_CUDA_VMM", "true", "NVSHMEM_SYMMETRIC_SIZE", "1.5MiB")))
        .isEqualTo(3 << 19);
    assertThatThrownBy(() -> HeapLimit.of(Map.of("NVSHMEM_MAX_MEMORY_PER_GPU", "lots")))
        .hasMessageContaining("such as 2G");
  }
}
