package io.tensorrelay.nccl.provider;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.Backend;
import java.util.Map;
import java.util.ServiceLoader;
import org.junit.jupiter.api.Test;

/// What holds with and without a GPU.
class CudaBackendTest {
  private final Backend backend = ServiceLoader.load(Backend.class).findFirst().orElseThrow();

  @Test
  void isAServiceThatListsItsTransportsBestFirst() {
    assertThat(backend).isInstanceOf(CudaBackend.class);
    assertThat(backend.transports()).containsExactly("cuda-ipc", "nccl");
  }

  @Test
  void namesAMissingDriver() {
    Map<String, String> options = Map.of(RelayBuilder.CUDA_LIBRARY, "/none/libcuda.so.1");

    assertThatThrownBy(() -> backend.deviceCount(options))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll(
            "the CUDA driver", "/none/libcuda.so.1", RelayBuilder.CUDA_LIBRARY);
    assertThatThrownBy(() -> backend.open(0, options)).isInstanceOf(NativeFailureException.class);
  }

  @Test
  void namesAMissingNccl() {
    assertThatThrownBy(() -> Nccl.load(Map.of(RelayBuilder.NCCL_LIBRARY, "/none/libnccl.so.2")))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContainingAll("NCCL", "/none/libnccl.so.2", RelayBuilder.NCCL_LIBRARY);
  }

  @Test
  void aGpuThatIsNotThereIsANativeFailure() {
    assertThatThrownBy(() -> backend.open(4096, Map.of()))
        .isInstanceOf(NativeFailureException.class);
  }
}
