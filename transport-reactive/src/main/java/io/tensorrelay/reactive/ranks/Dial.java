package io.tensorrelay.reactive.ranks;

import io.tensorrelay.reactive.engine.handshake.Admission;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.HashMap;
import java.util.Map;

/// A rank's call to whoever has the card `target`.
///
/// @param rank the one that should answer
/// @param lostEpoch names a link to it that this side has dropped, or is 0
record Dial(RankHello own, String runId, int rank, Card target, long lostEpoch)
    implements Admission {
  @Override
  public Map<String, String> fields() {
    Map<String, String> fields = new HashMap<>(own.fields());
    fields.put("target", target.nonce());
    fields.put("lost", Long.toString(lostEpoch));
    if (!runId.isEmpty()) {
      fields.put("run", runId);
    }
    return fields;
  }

  @Override
  public String label(Hello peer) {
    return Ranks.label(rank);
  }

  @Override
  public void admit(Greeting greeting) {
    var _ = own.edgesWith(greeting);
    ProtocolException.check(
        RankHello.read(greeting.peer()).rank() == rank, "another rank answered");
  }
}
