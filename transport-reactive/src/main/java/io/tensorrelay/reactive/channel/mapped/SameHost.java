package io.tensorrelay.reactive.channel.mapped;

import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.reactive.engine.wire.Peer;
import java.io.IOException;
import java.util.Map;

/// Has a client and a server prove that each can write into the other's shared memory.
///
/// A handle is only a name. Without this, a client anywhere could name the memory of another, and
/// have the server read that for it.
public final class SameHost {
  private SameHost() {}

  /// Returns the peer's folder.
  public static String prove(SharedMemory shared, Trial trial) throws Trial.Unavailable {
    boolean serving = trial.peer().role() == Peer.Role.LEADER;
    String own = markOf(serving, trial);
    try {
      String folder =
          trial.exchange(() -> Map.of("folder", shared.directory().mark(own))).raw("folder");
      trial.confirm(() -> {
        if (!shared.directory().finds(folder, markOf(!serving, trial))) {
          throw new IOException("the peer's shared memory is not on this host");
        }
        return Map.of();
      });
      return folder;
    } finally {
      if (shared.opened() != null) {
        shared.opened().unmark(own);
      }
    }
  }

  private static String markOf(boolean server, Trial trial) {
    return (server ? "server-" : "client-") + trial.peer().epoch();
  }
}
