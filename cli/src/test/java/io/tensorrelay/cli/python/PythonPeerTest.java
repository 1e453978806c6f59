package io.tensorrelay.cli.python;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.python.NeedsTorch;
import io.tensorrelay.kit.ucx.NeedsUcx;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// Runs the Python package's tests, whose peer is a [JvmPeer].
@NeedsTorch
@Timeout(300)
class PythonPeerTest {
  @Test
  @Tag("slow")
  void onTheHost() throws Exception {
    pytest("not gpu and not ucx", "");
  }

  @Test
  @NeedsUcx
  @Tag("slow")
  void overUcx() throws Exception {
    pytest("ucx and not gpu", "");
  }

  @Test
  @NeedsGpu
  @NeedsUcx
  void stagedOverUcx() throws Exception {
    pytest("gpu", "ucx-gpu");
  }

  @Test
  @NeedsGpu
  void overCudaIpc() throws Exception {
    pytest("gpu", "cuda-ipc-gpu");
  }

  @Test
  @NeedsGpu
  void overAuto() throws Exception {
    pytest("gpu", "auto-gpu");
  }

  @Test
  @NeedsGpu
  void stagedOverShm() throws Exception {
    pytest("gpu", "shm-gpu");
  }

  @Test
  @NeedsGpu
  void stagedOverTcp() throws Exception {
    pytest("gpu", "tcp-gpu");
  }

  @Test
  @NeedsGpu
  void inStreamOrder() throws Exception {
    pytest("gpu", "test_gpu_order");
  }

  @Test
  @NeedsGpu
  void writtenByTheSendersStream() throws Exception {
    pytest("gpu", "test_gpu_writes");
  }

  @Test
  @NeedsGpu
  void besideGraphCaptures() throws Exception {
    pytest("gpu", "test_gpu_capture");
  }

  @Test
  @NeedsGpu
  void asSglangOmnisRelay() throws Exception {
    pytest("gpu", "test_omni_relay");
  }

  private static void pytest(String marks, String names) throws Exception {
    String output = Scripts.run("-m", "pytest", "-q", "--tb=short", "-m", marks, "-k", names);
    System.out.println(output);
    assertThat(output).contains(" passed").doesNotContain(" skipped");
  }
}
