package io.tensorrelay.reactive.channel.paired;

import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.spi.PairChannel;
import io.tensorrelay.spi.PairedTransport;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import reactor.core.publisher.Mono;

/// Tries a back end's [PairedTransport], by making its communicator.
///
/// A rank sets up one communicator at a time: a set-up loads modules and frees memory, which block
/// while another's warm-up waits on the GPU.
public final class PairTrial {
  private static final HexFormat HEX = HexFormat.of();

  private PairTrial() {}

  /// Joins the peer, which has `peerVersion` of the library.
  public static PairChannel connect(PairedTransport paired, String peerVersion, Trial trial)
      throws Trial.Unavailable {
    if (!Limits.printable(paired.version()).equals(peerVersion)) {
      throw new Trial.Unavailable(
          trial.self().label()
              + " has "
              + paired.version()
              + ", but "
              + trial.peer().label()
              + " has "
              + peerVersion);
    }
    Peer.Role role = trial.peer().role();
    Map<String, String> own = new HashMap<>();
    Fields peer =
        trial.exchange(() -> {
          own.put("id", role == Peer.Role.FOLLOWER ? "" : HEX.formatHex(paired.newId()));
          return own;
        });
    byte[] id = (role == Peer.Role.FOLLOWER ? peer : new Fields(own)).bytes("id");
    List<PairChannel> made = new ArrayList<>();
    trial.confirmAlone(() -> {
      PairChannel connected =
          trial.await(join(paired, id, role), "has not joined the communicator");
      trial.onFailure(() -> Workers.THREADS.execute(connected::abort));
      made.add(connected);
      return Map.of();
    });
    return made.getFirst();
  }

  /// On a thread of its own, since it never returns if the peer has gone.
  private static Mono<PairChannel> join(PairedTransport paired, byte[] id, Peer.Role role) {
    return Mono.create(sink ->
        Workers.THREADS.execute(() -> {
          try {
            PairChannel connected =
                paired.connect(
                    id, role == Peer.Role.FOLLOWER ? 1 : 0, role == Peer.Role.SELF ? 1 : 2);
            sink.onCancel(connected::abort).success(connected);
          } catch (RuntimeException e) {
            sink.error(e);
          }
        }));
  }
}
