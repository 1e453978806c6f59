package io.tensorrelay.cli.python;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.python.NeedsTorch;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.condition.EnabledIfEnvironmentVariable;

/// Runs the Python tests that need another project's code, wherever a variable says that it is.
@NeedsTorch
@Timeout(600)
class RealEnginesTest {
  @Test
  @EnabledIfEnvironmentVariable(named = "TENSOR_RELAY_SGLANG_OMNI", matches = ".+")
  void sglangOmni() throws Exception {
    pytest("tests/engines/test_sglang_omni.py");
  }

  @Test
  @EnabledIfEnvironmentVariable(named = "TENSOR_RELAY_VLLM", matches = ".+")
  void vllm() throws Exception {
    pytest("tests/engines/test_vllm.py");
  }

  private static void pytest(String file) throws Exception {
    String output = Scripts.run("-m", "pytest", "-q", "--tb=short", file);
    System.out.println(output);
    assertThat(output).contains(" passed").doesNotContain(" skipped");
  }
}
