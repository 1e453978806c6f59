package io.tensorrelay.reactive.groups.foreign;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.reactive.groups.collective.LaunchQueue;
import java.util.Base64;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Joins a group whose other ranks know nothing of TensorRelay.
public final class ForeignRanks {
  private ForeignRanks() {}

  public static Mono<Group> join(GroupSettings settings) {
    return GroupResources.assemble(
        settings,
        true,
        switch (settings.peers()) {
          case PYTORCH, PYTORCH_EAGER, PYTORCH_CUSTOM -> TorchWorld::join;
          case SGLANG, VLLM -> ForeignRanks::joinPyNccl;
          case NCCL -> ForeignRanks::joinNccl;
          case TENSOR_RELAY -> throw new IllegalArgumentException("these ranks are not foreign");
        });
  }

  /// Whether PyTorch ranks run the `nccl2` back end, whose joining waits for every rank.
  public static boolean useNccl2(GroupSettings settings) {
    return TorchWorld.isNccl2(settings);
  }

  private static Group joinNccl(GroupResources resources, Attempt attempt) {
    if (!(resources.settings().meeting() instanceof GroupSettings.ById(String id))) {
      throw new IllegalArgumentException("peers NCCL meet by their unique id: give uniqueId(...)");
    }
    return start(resources, attempt, Base64.getDecoder().decode(id), null);
  }

  private static Group joinPyNccl(GroupResources resources, Attempt attempt) {
    GroupSettings settings = resources.settings();
    ReactiveGroup group;
    if (settings.meeting() instanceof GroupSettings.ById(String id)) {
      group = start(resources, attempt, Base64.getDecoder().decode(id), null);
    } else {
      StatelessGroup stateless =
          new StatelessGroup(
              SharedStore.open(resources, attempt).under(settings),
              settings.peers() == Peers.VLLM,
              settings.rank(),
              settings.size(),
              settings.timing().operation().plus(settings.timing().connect()));
      byte[] id =
          attempt.await(
              stateless.shareId(requireNonNull(resources.groupBackend().library())::newId),
              () -> "rank 0 has not broadcast its NCCL id");
      group = start(resources, attempt, id, stateless);
    }
    // A PyNcclCommunicator's constructor sums one float32 zero, which is what a barrier is.
    var _ =
        attempt.await(
            group.within(attempt.timeout()).barrier().thenReturn(true),
            () -> "not every rank has warmed up");
    return group;
  }

  private static ReactiveGroup start(
      GroupResources resources, Attempt attempt, byte[] id, @Nullable StatelessGroup stateless) {
    GroupSettings settings = resources.settings();
    resources.standAlone(attempt);
    LaunchQueue whole =
        LaunchQueue.of(
            requireNonNull(resources.groupBackend().library()).newCommunicator(),
            made -> made.connect(id, settings.rank(), settings.size()));
    ReactiveGroup group =
        resources.start(resources.threaded(whole, null), new NcclSubgroups(stateless));
    group.awaitConnected(attempt);
    return group;
  }
}
