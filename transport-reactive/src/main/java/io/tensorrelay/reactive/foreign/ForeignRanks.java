package io.tensorrelay.reactive.foreign;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.collective.Channel;
import io.tensorrelay.reactive.group.ReactiveGroup;
import io.tensorrelay.reactive.group.Rig;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import java.util.Base64;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Joins a group whose other ranks know nothing of TensorRelay.
public final class ForeignRanks {
  private ForeignRanks() {}

  public static Mono<Group> join(GroupSettings settings) {
    return Rig.assemble(
        settings,
        true,
        switch (settings.peers()) {
          case PYTORCH, PYTORCH_EAGER, PYTORCH_CUSTOM -> TorchWorld::join;
          case SGLANG, VLLM -> ForeignRanks::joinPyNccl;
          case NCCL -> ForeignRanks::joinNccl;
          case TENSOR_RELAY -> throw new IllegalArgumentException("these ranks are not foreign");
        });
  }

  private static Group joinNccl(Rig rig, Attempt attempt) {
    if (!(rig.settings().meeting() instanceof GroupSettings.ById(String id))) {
      throw new IllegalArgumentException("peers NCCL meet by their unique id: give uniqueId(...)");
    }
    return start(rig, attempt, Base64.getDecoder().decode(id), null);
  }

  private static Group joinPyNccl(Rig rig, Attempt attempt) {
    GroupSettings settings = rig.settings();
    ReactiveGroup group;
    if (settings.meeting() instanceof GroupSettings.ById(String id)) {
      group = start(rig, attempt, Base64.getDecoder().decode(id), null);
    } else {
      StatelessGroup stateless =
          new StatelessGroup(
              SharedStore.open(rig, attempt).under(settings),
              settings.peers() == Peers.VLLM,
              settings.rank(),
              settings.size(),
              settings.timing().operation().plus(settings.timing().connect()));
      byte[] id =
          attempt.await(
              stateless.shareId(requireNonNull(rig.equipment().library())::newId),
              () -> "rank 0 has not broadcast its NCCL id");
      group = start(rig, attempt, id, stateless);
    }
    // A PyNcclCommunicator's constructor sums one float32 zero, which is what a barrier is.
    var _ =
        attempt.await(
            group.within(attempt.timeout()).barrier().thenReturn(true),
            () -> "not every rank has warmed up");
    return group;
  }

  private static ReactiveGroup start(
      Rig rig, Attempt attempt, byte[] id, @Nullable StatelessGroup stateless) {
    GroupSettings settings = rig.settings();
    rig.standAlone(attempt);
    Channel whole =
        Channel.of(
            requireNonNull(rig.equipment().library()).newCommunicator(),
            made -> made.connect(id, settings.rank(), settings.size()));
    ReactiveGroup group = rig.start(rig.threaded(whole, null), new NcclFamily(stateless));
    group.awaitConnected(attempt);
    return group;
  }
}
