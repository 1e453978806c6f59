package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.ucx.NeedsUcx;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("slow")
class DoctorTest {
  @Test
  void itTriesTheHostsTransportsAndSaysHowToMendTheRest() throws Exception {
    try (Cli cli = new Cli("doctor", "--nccl-library", "/no/such/libnccl.so.2")) {
      assertThat(cli.process().waitFor()).as(cli.err()).isZero();
      assertThat(cli.out())
          .containsPattern("ok +JDK +2")
          .containsPattern("/dev/shm +[0-9]+ MiB free")
          .containsPattern("ok +shm +works")
          .containsPattern("ok +tcp +works")
          .containsPattern(
              "-- +NCCL +cannot load NCCL: tried /no/such/libnccl.so.2.*\n +Install PyTorch")
          .containsPattern("-- +nccl ");
    }
  }

  @NeedsUcx
  @Test
  void itTriesUcx() throws Exception {
    try (Cli cli = new Cli("doctor")) {
      assertThat(cli.process().waitFor()).as(cli.err()).isZero();
      assertThat(cli.out())
          .containsPattern("ok +UCX +1\\.[0-9]+\\.[0-9]+, .*libucp")
          .containsPattern("ok +ucx +works");
    }
  }

  @Test
  void itFailsWithAdviceIfNoTransportWorks(@TempDir Path folder) throws Exception {
    try (Spawned doctor = new Spawned(folder, Map.of(), Spawned.java(WithoutTrials.class))) {
      assertThat(doctor.exitCode(Duration.ofMinutes(1))).as(doctor.output()).isOne();
      assertThat(doctor.output())
          .containsPattern("-- +shm +a process ended with code 1\n +Make room")
          .containsPattern("-- +tcp +a process ended with code 1\n +Check that the loopback");
    }
  }

  /// A doctor whose trial processes cannot start.
  static final class WithoutTrials {
    private WithoutTrials() {}

    public static void main(String[] args) {
      System.setProperty("java.class.path", "/nowhere");
      Main.main(new String[] {"doctor"});
    }
  }

  @NeedsGpu
  @Test
  void itReportsTheGpuAndItsLibraries() throws Exception {
    try (Cli cli = new Cli("doctor")) {
      assertThat(cli.process().waitFor()).as(cli.err()).isZero();
      System.out.println(cli.out());
      assertThat(cli.out())
          .containsPattern("ok +driver +CUDA 1")
          .containsPattern("ok +cuda:0 +NVIDIA.*GiB, .*compute capability")
          .containsPattern("ok +NCCL +2\\.[0-9]+\\.[0-9]+, .*\\(used\\)")
          .containsPattern("ok +NVSHMEM +3\\.")
          .containsPattern("ok +cuda-ipc +works")
          .containsPattern("ok +nccl +works");
    }
  }
}
