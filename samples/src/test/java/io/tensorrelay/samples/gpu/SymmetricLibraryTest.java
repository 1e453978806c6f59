package io.tensorrelay.samples.gpu;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatCode;

import io.tensorrelay.group.Group;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.kit.group.Troupe;
import io.tensorrelay.symmetric.NativeHandles;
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
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/// What only NVSHMEM or NCCL has. Each test has new processes, since NVSHMEM's world is for life.
@NeedsGpu
@Timeout(120)
class SymmetricLibraryTest {
  private static final long BYTES = 2 << 20;

  private final Troupe troupe = new Troupe(builder -> builder.backend("nccl"));

  @AfterEach
  void stopProcesses() {
    troupe.close();
  }

  private static SymmetricMemoryBuilder nvshmem(Group group) {
    return SymmetricMemory.builder(group, BYTES).provider("nvshmem").device(Device.cuda(0));
  }

  @Test
  void whatNvshmemWouldExitOverIsRefusedAndItStartsAgainAfterItsEnd() {
    troupe.fresh(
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
            a.errorOf(nvshmem(reversed).allocate())
                .hasMessageContaining("one world for a process's life");
          }
        });
  }

  @Test
  void aRankThatHasTheGpuToItselfGetsAStridedTeam() {
    troupe.fresh(
        1,
        builder -> builder.backend("host"),
        a -> {
          SymmetricMemory memory = a.await(nvshmem(a.group()).teamStride(1).allocate());
          assertThat(memory.handles().team()).isGreaterThan(2);
          a.await(memory.closeGracefully(Duration.ZERO));
        });
  }

  @Test
  void oneRankGetsAWindowAndADeviceCommunicator() {
    troupe.fresh(
        1,
        builder -> builder.option("nccl.trafficClass", "0"),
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

  @ParameterizedTest(name = "of {0}")
  @ValueSource(ints = {1, 2})
  void aCallersRangeIsRegisteredAndKeepsItsBytes(int size) {
    troupe.fresh(
        size,
        _ -> {},
        a -> {
          try (UserCuda _ = new UserCuda()) {
            long address = ncclMemAlloc();
            Tensor tensor =
                a.keep(a.group().wrap(address, DType.FLOAT32, Shape.of(1), () -> {}))
                    .copyFrom(new float[] {3});
            SymmetricMemoryBuilder window =
                SymmetricMemory.builder(a.group(), BYTES / 2).provider("nccl");
            a.errorOf(window.register(address + 8L * a.rank() + 8).allocate())
                .hasMessageContaining("multiple of 4096");
            try (SymmetricMemory memory = a.await(window.register(address).allocate())) {
              a.await(
                  a.group()
                      .allReduce(
                          a.keep(memory.view(a.rank(), DType.FLOAT32, Shape.of(1), 0)),
                          ReduceOp.SUM));
              assertThat(memory.handles().window() != 0)
                  .as("a symmetric window")
                  .isEqualTo(size == 1);
            }
            assertThat(tensor.toFloatArray()).containsExactly(3f * size);
            if (size == 2) {
              a.errorOf(window.deviceCommunicator(1).allocate())
                  .hasMessageContaining("no device communicator");
            }
          }
        });
  }

  @SuppressWarnings("restricted")
  private static long ncclMemAlloc() {
    MemorySegment address = Arena.ofAuto().allocate(JAVA_LONG);
    MethodHandle allocate =
        Linker.nativeLinker()
            .downcallHandle(
                SymbolLookup.libraryLookup("libnccl.so.2", Arena.global())
                    .findOrThrow("ncclMemAlloc"),
                FunctionDescriptor.of(JAVA_INT, ValueLayout.ADDRESS, JAVA_LONG));
    assertThatCode(() -> assertThat((int) allocate.invoke(address, BYTES)).isZero())
        .doesNotThrowAnyException();
    return address.get(JAVA_LONG, 0);
  }
}
