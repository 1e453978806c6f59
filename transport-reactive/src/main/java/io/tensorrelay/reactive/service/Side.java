package io.tensorrelay.reactive.service;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.channel.Discovery;
import io.tensorrelay.reactive.engine.EngineSettings;
import io.tensorrelay.reactive.engine.Node;
import io.tensorrelay.reactive.engine.handshake.Admission;
import io.tensorrelay.reactive.engine.handshake.Greeting;
import io.tensorrelay.reactive.engine.handshake.Hello;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// The two ends of a service's link. Each admits only the other.
public enum Side implements Admission {
  SERVER(0, "server"),
  CLIENT(1, "client");

  private static final String FIELD = "service";

  private final int id;
  private final String word;

  Side(int id, String word) {
    this.id = id;
    this.word = word;
  }

  public Identity identity(String name) {
    return new Identity(id, name, word + " '" + Limits.printable(name) + "'");
  }

  public EngineSettings engineOf(RelaySettings settings) {
    return new EngineSettings(
        identity(settings.identity().engineId()),
        settings.access(),
        settings.placement(),
        settings.flow(),
        settings.timing(),
        settings.idle(),
        Hop.NONE);
  }

  /// Starts an engine with a thread. May block.
  public Node startNode(RelaySettings settings) {
    return new Node(
        engineOf(settings),
        Discovery.openForServices(
            settings.placement(), settings.timing(), settings.identity().localRank()));
  }

  @Override
  public Map<String, String> fields() {
    return Map.of(FIELD, word);
  }

  @Override
  public String label(Hello peer) {
    return other().identity(peer.name()).label();
  }

  @Override
  public @Nullable String whyStale(Hello caller) {
    return isOther(caller) ? null : "a service listens at its address, which takes only clients";
  }

  @Override
  public void admit(Greeting greeting) {
    if (!isOther(greeting.peer())) {
      throw new MismatchException("'" + greeting.peer().name() + "' is not a " + other().word);
    }
    var _ = greeting.transport(identity(greeting.own().name()).label(), label(greeting.peer()));
  }

  private boolean isOther(Hello peer) {
    return other().word.equals(peer.fields().values().get(FIELD));
  }

  private Side other() {
    return this == SERVER ? CLIENT : SERVER;
  }
}
