package io.tensorrelay.cli.python;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.python.NeedsTorch;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// PyTorch and NumPy as producers and consumers, in one process with a JVM.
@NeedsTorch
@Timeout(120)
class DLPackWithTorchTest {
  @Test
  @Tag("slow")
  void onTheHost() throws Exception {
    assertThat(Scripts.run("tests/dlpack_check.py", "cpu")).contains("checked on cpu");
  }

  @Test
  @NeedsGpu
  void onAGpu() throws Exception {
    assertThat(Scripts.run("tests/dlpack_check.py", "cuda")).contains("checked on cuda");
  }
}
