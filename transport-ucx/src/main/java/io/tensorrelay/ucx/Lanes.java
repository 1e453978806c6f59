package io.tensorrelay.ucx;

import io.tensorrelay.spi.NetworkChannel;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;

/// Judges the transports that UCX has chosen for an endpoint.
final class Lanes {
  /// One transport on one device.
  record Lane(String transport, String device) {}

  /// Those in which the peer's process copies to this one's memory by itself.
  private static final Set<String> MAPPING = Set.of("cuda_ipc", "cma", "knem", "xpmem");

  private Lanes() {}

  static NetworkChannel.Path judge(List<Lane> lanes) {
    return new NetworkChannel.Path(
        lanes.stream()
            .map(lane -> lane.transport() + " on " + lane.device())
            .distinct()
            .collect(Collectors.joining(", ")),
        lanes.stream().anyMatch(lane -> lane.transport().matches("(rc|dc|ud)_(verbs|mlx5)|srd"))
            && lanes.stream().noneMatch(lane -> lane.transport().equals("tcp")),
        lanes.stream().anyMatch(lane -> MAPPING.contains(lane.transport())));
  }
}
