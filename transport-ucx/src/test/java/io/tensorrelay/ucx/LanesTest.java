package io.tensorrelay.ucx;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.spi.NetworkChannel;
import java.util.stream.Stream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LanesTest {
  @ParameterizedTest
  @CsvSource({
    "rc_mlx5 rc_mlx5 ud_mlx5, true, false",
    "rc_verbs cuda_copy, true, false",
    "dc_mlx5 cuda_ipc, true, true",
    "tcp, false, false",
    "tcp rc_verbs, false, false",
    "posix cma, false, true",
    "self, false, false"
  })
  void onlyVerbsWithoutTcpAreRdma(String transports, boolean rdma, boolean outlivesClose) {
    NetworkChannel.Path path =
        Lanes.judge(
            Stream.of(transports.split(" ", -1)).map(name -> new Lanes.Lane(name, "d:1")).toList());

    assertThat(path.isRdma()).isEqualTo(rdma);
    assertThat(path.outlivesClose()).isEqualTo(outlivesClose);
    assertThat(path.description()).startsWith(transports.split(" ", -1)[0] + " on d:1");
  }
}
