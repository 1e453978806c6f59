package io.tensorrelay.nccl.provider;

import static io.tensorrelay.nccl.provider.Gpus.assertHolds;
import static io.tensorrelay.nccl.provider.Gpus.gpu;
import static io.tensorrelay.nccl.provider.Gpus.ipc;
import static io.tensorrelay.nccl.provider.Gpus.upload;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.process.Cluster;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.spi.MappingTransport.Mapping;
import java.util.Arrays;
import java.util.HexFormat;
import org.junit.jupiter.api.Test;

@NeedsGpu
class IpcTest {
  private static final int BYTES = 100_001;

  @Test
  void anotherProcessMapsAnAllocationSeveralTimes() {
    try (Cluster cluster = new Cluster()) {
      cluster.run(
          exporter -> {
            long address = upload(BYTES, 1);
            exporter.tell("handle", HexFormat.of().formatHex(ipc().export(address, BYTES)));
            exporter.await("unmapped");
            gpu().free(address);
          },
          importer -> {
            byte[] handle = HexFormat.of().parseHex(importer.await("handle"));
            checkMappings(handle, 1);

            byte[] unknown = handle.clone();
            Arrays.fill(unknown, unknown.length - 64, unknown.length, (byte) 0);
            assertThatThrownBy(() -> ipc().open(unknown, BYTES))
                .isInstanceOf(NativeFailureException.class);
            importer.tell("unmapped", "");
          });
    }
  }

  @Test
  void theSameProcessMapsAnAllocationSeveralTimes() {
    long address = upload(BYTES, 2);

    checkMappings(ipc().export(address, BYTES), 2);

    assertHolds(address, BYTES, 2);
    gpu().free(address);
  }

  private static void checkMappings(byte[] handle, long seed) {
    long copy = gpu().allocate(BYTES);
    Mapping first = ipc().open(handle, BYTES);
    try (Mapping second = ipc().open(handle, BYTES);
        CopyQueue queue = gpu().newCopyQueue()) {
      first.close();
      first.close();
      assertThatThrownBy(() -> ipc().open(handle, 1L << 30))
          .isInstanceOf(NativeFailureException.class)
          .hasMessageContaining("covers");

      queue.copy(copy, second.address(), BYTES);
      long ticket = queue.submit();
      Wait.until("the copy has finished", () -> queue.finished() == ticket);
    }
    assertHolds(copy, BYTES, seed);
    gpu().free(copy);
  }

  @Test
  void aMappingKeepsMemoryAliveButAStaleHandleOpensNothing() {
    long address = upload(BYTES, 3);
    byte[] handle = ipc().export(address, BYTES);
    try (Mapping mapping = ipc().open(handle, BYTES)) {
      gpu().free(address);
      assertHolds(mapping.address(), BYTES, 3);
    }
    long successor = upload(BYTES, 4);

    assertThatThrownBy(() -> ipc().open(handle, BYTES))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContaining("has been freed");
    gpu().free(successor);
  }

  @Test
  void refusesAHandleOfTheWrongLength() {
    assertThatThrownBy(() -> ipc().open(new byte[5], 1))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContaining("not 5");
  }
}
