package io.tensorrelay.nccl.ffi;

import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;

class InventoryTest {
  @Test
  void aGpuThatCannotBeUsedIsNotCalledFine() {
    assertThat(Inventory.judge(0, "V100", new Capabilities(70, true, true)).advice())
        .contains("7.0", "7.5 (sm_75) is the minimum");
    assertThat(Inventory.judge(0, "odd", new Capabilities(90, false, true)).advice())
        .contains("64-bit stream memory operations");
    assertThat(Inventory.judge(0, "T4", new Capabilities(75, true, true)).advice()).isEmpty();
    assertThat(Inventory.judge(0, "WSL", new Capabilities(86, true, false)).detail())
        .contains("cannot use host pointers");
  }
}
