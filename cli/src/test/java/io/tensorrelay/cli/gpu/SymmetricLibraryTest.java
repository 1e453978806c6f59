package io.tensorrelay.cli.gpu;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.group.Group;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.kit.group.RankProcesses;
import io.tensorrelay.kit.python.Scripts;
import io.tensorrelay.spi.NativeHandles;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.symmetric.SymmetricMemoryBuilder;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.SymbolLookup;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/// What only NVSHMEM or NCCL has. Each test has new processes, in which NVSHMEM has not run.
@NeedsGpu
@Timeout(120)
class SymmetricLibraryTest {
  private static final long BYTES = 2 << 20;

  private final RankProcesses processes = new RankProcesses(builder -> builder.backend("nccl"));

  @AfterEach
  void stopProcesses() {
    processes.close();
  }

  private static SymmetricMemoryBuilder nvshmem(Group group) {
    return SymmetricMemory.builder(group, BYTES).provider("nvshmem").device(Device.cuda(0));
  }

  @Test
  void whatNvshmemWouldExitOverIsRefusedAndItStartsAgainAfterItsEnd() {
    processes.fresh(
        2,
        builder -> builder.backend("host"),
        a -> {
          a.errorOf(nvshmem(a.group()).teamStride(2).allocate())
              .hasMessageContaining("forbids teams while ranks share a GPU");
          try (SymmetricMemory memory = a.await(nvshmem(a.group()).alignment(1 << 20).allocate());
              Tensor buffer = memory.buffer()) {
            assertThat(buffer.address() % (1 << 20)).isZero();
            a.await(memory.on(memory.stream()).providerBarrier());
            Group reversed = a.own(a.group().split(0, -a.rank()));
            a.errorOf(nvshmem(reversed).allocate()).hasMessageContaining("one world at a time");
          }
        });
  }

  @Test
  void aRankThatHasTheGpuToItselfGetsAStridedTeam() {
    processes.fresh(
        1,
        builder -> builder.backend("host"),
        a -> {
          SymmetricMemory memory = a.await(nvshmem(a.group()).teamStride(1).allocate());
          assertThat(memory.handles().team()).isGreaterThan(2);
          a.await(memory.closeGracefully(Duration.ZERO));
        });
  }

  /// PyTorch's NCCL, since releases before 2.28.7 give a lone rank no window.
  private static RankProcesses.Backing withNcclOfTorch(String library) {
    return builder ->
        builder.option(RelayBuilder.NCCL_LIBRARY, library).option("nccl.trafficClass", "0");
  }

  @Test
  void oneRankGetsAWindowAndADeviceCommunicator(@TempDir Path folder) {
    processes.fresh(
        1,
        withNcclOfTorch(Scripts.ncclOfTorch(folder)),
        a -> {
          SymmetricMemory memory =
              a.await(
                  SymmetricMemory.builder(a.group(), BYTES)
                      .provider("nccl")
                      .deviceCommunicator(2)
                      .allocate());
          NativeHandles handles = memory.handles();
          assertThat(
                  List.of(handles.communicator(), handles.window(), handles.deviceCommunicator()))
              .doesNotContain(0L);
          a.await(memory.closeGracefully(Duration.ZERO));
        });
  }

  @Test
  void aCallersRangeIsRegisteredAndKeepsItsBytes(@TempDir Path folder) {
    String library = Scripts.ncclOfTorch(folder);
    processes.fresh(
        2,
        withNcclOfTorch(library),
        a -> {
          try (UserCuda _ = new UserCuda()) {
            long address = ncclMemAlloc(library);
            Tensor tensor =
                a.keep(a.group().wrap(address, DType.FLOAT32, Shape.of(1), () -> {}))
                    .copyFrom(new float[] {3});
            SymmetricMemoryBuilder window =
                SymmetricMemory.builder(a.group(), BYTES / 2).provider("nccl");
            a.errorOf(window.register(address + 8L * a.rank()).allocate())
                .hasMessageContaining("multiple of 4096");
            try (SymmetricMemory memory = a.await(window.register(address).allocate())) {
              a.await(
                  a.group()
                      .allReduce(
                          a.keep(memory.view(a.rank(), DType.FLOAT32, Shape.of(1), 0)),
                          ReduceOp.SUM));
              assertThat(memory.handles().window()).isNotZero();
              assertThat(memory.topology().rdmaRanks()).isEqualTo(2);
            }
            assertThat(tensor.toFloatArray()).containsExactly(6);
          }
        });
  }

  @SuppressWarnings("restricted")
  private static long ncclMemAlloc(String library) {
    MemorySegment address = Arena.ofAuto().allocate(JAVA_LONG);
    MethodHandle allocate =
        Linker.nativeLinker()
            .downcallHandle(
                SymbolLookup.libraryLookup(library, Arena.global()).findOrThrow("ncclMemAlloc"),
                FunctionDescriptor.of(JAVA_INT, ValueLayout.ADDRESS, JAVA_LONG));
    assertThatCode(() -> assertThat((int) allocate.invoke(address, BYTES)).isZero())
        .doesNotThrowAnyException();
    return address.get(JAVA_LONG, 0);
  }
}
