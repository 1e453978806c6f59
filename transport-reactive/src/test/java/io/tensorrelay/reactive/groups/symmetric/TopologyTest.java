package io.tensorrelay.reactive.groups.symmetric;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.symmetric.Topology;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.aggregator.ArgumentsAccessor;
import org.junit.jupiter.params.provider.CsvSource;

class TopologyTest {
  private static List<String> hosts(int count, int each) {
    return IntStream.range(0, count * each).mapToObj(rank -> "host" + rank / each).toList();
  }

  @ParameterizedTest
  @CsvSource({
    // hosts, GPUs each, rank, hybrid; RDMA and NVLink ranks and indices; the same scaled out and up
    "2, 8, 11, true,  2, 8, 1, 3,  2, 8,  1, 3,  true",
    "2, 8, 11, false, 2, 8, 1, 3,  1, 16, 0, 11, false",
    "1, 8, 5,  false, 1, 8, 0, 5,  1, 8,  0, 5,  true",
    "4, 1, 2,  true,  4, 1, 2, 0,  4, 1,  2, 0,  true",
    "3, 4, 11, true,  3, 4, 2, 3,  3, 4,  2, 3,  true"
  })
  void domainsFollowTheHosts(ArgumentsAccessor row) {
    int each = row.getInteger(1);
    Topology seen =
        Topologies.of(
            row.getInteger(2),
            hosts(row.getInteger(0), each),
            (a, b) -> a / each == b / each,
            row.getBoolean(3));
    assertThat(
            Stream.of(
                    seen.rdmaRanks(),
                    seen.nvlinkRanks(),
                    seen.rdmaIndex(),
                    seen.nvlinkIndex(),
                    seen.scaleOutRanks(),
                    seen.scaleUpRanks(),
                    seen.scaleOutIndex(),
                    seen.scaleUpIndex(),
                    seen.isScaleUpNvlink())
                .map(String::valueOf))
        .containsExactlyElementsOf(row.toList().stream().skip(4).map(String::valueOf).toList());
    assertThat(seen.fullyConnected()).isTrue();
  }

  @Test
  void unevenOrPartlyConnectedHostsHaveSmallerBlocks() {
    Topology sixAndTwo =
        Topologies.of(
            0, List.of("a", "a", "a", "a", "a", "a", "b", "b"), (a, b) -> a < 6 == b < 6, true);
    assertThat(sixAndTwo).isEqualTo(new Topology(0, 8, 2, true, true));
    assertThat(Topologies.of(1, hosts(1, 4), (a, b) -> a / 2 == b / 2, true))
        .isEqualTo(new Topology(1, 4, 2, true, false));
    assertThat(Topologies.of(1, hosts(1, 2), (a, b) -> a < b, true))
        .isEqualTo(new Topology(1, 2, 1, true, false));
    assertThatThrownBy(() -> new Topology(0, 16, 6, true, true))
        .hasMessageContaining("blocks of 6");
  }
}
