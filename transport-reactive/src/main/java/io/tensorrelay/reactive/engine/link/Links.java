package io.tensorrelay.reactive.engine.link;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.credit.CreditPool;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.observe.Observers;
import io.tensorrelay.reactive.engine.receive.Grants;
import io.tensorrelay.reactive.engine.receive.Landing;
import io.tensorrelay.reactive.engine.receive.Receiver;
import io.tensorrelay.reactive.engine.send.Revocations;
import io.tensorrelay.reactive.engine.send.Sender;
import io.tensorrelay.reactive.engine.stream.Publishers;
import io.tensorrelay.reactive.engine.stream.Server;
import io.tensorrelay.reactive.engine.stream.StreamTable;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.LinkEvents;
import io.tensorrelay.reactive.engine.wire.Identity;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import org.jspecify.annotations.Nullable;

/// Makes an engine's links, and knows each until it has ended. For the loop.
public final class Links {
  private final Set<Link> unended = new LinkedHashSet<>();
  private final Budget grantBudget = Grants.newBudget();
  private final Loop loop;
  private final Workers workers;
  private final Identity self;
  private final RelaySettings.Flow flow;
  private final Copier copier;
  private final Landing landing;
  private final Publishers publishers;
  private final Server server;
  private final Observers observers;

  public Links(
      Loop loop,
      Workers workers,
      Identity self,
      RelaySettings.Flow flow,
      Copier copier,
      Landing landing,
      Publishers publishers,
      Server server,
      Observers observers) {
    this.loop = loop;
    this.workers = workers;
    this.self = self;
    this.flow = flow;
    this.copier = copier;
    this.landing = landing;
    this.publishers = publishers;
    this.server = server;
    this.observers = observers;
  }

  /// Starts a link. Any earlier one with this default stream is down.
  public Link add(Connection connection, DefaultStream stream) {
    Relayed events = new Relayed();
    CreditPool credits = new CreditPool(flow.credits(), flow.bytesInFlight());
    Revocations revocations = new Revocations();
    Sender sender =
        new Sender(loop, self, connection, credits, stream.sent(), copier, observers, events);
    Grants grants = new Grants(loop, connection, copier, grantBudget);
    Receiver receiver =
        new Receiver(
            loop,
            self,
            connection,
            grants,
            stream.received(),
            flow.maxMessageBytes(),
            observers,
            events);
    StreamTable streams =
        new StreamTable(
            loop, connection, sender, receiver, landing, publishers, revocations, server);
    Link link =
        new Link(
            loop,
            workers,
            copier,
            self,
            connection,
            sender,
            receiver,
            streams,
            revocations,
            stream.inbox());
    events.link = link;
    unended.add(link);
    var _ = link.ended().subscribe(null, null, () -> unended.remove(link));
    link.start();
    return link;
  }

  /// Every link that may hold something.
  public List<Link> all() {
    return List.copyOf(unended);
  }

  /// A link's parts are made before it is.
  private static final class Relayed implements LinkEvents {
    private @Nullable Link link;

    @Override
    public void onWork() {
      requireNonNull(link).wake();
    }

    @Override
    public void onThrown(Throwable thrown) {
      requireNonNull(link).failLater(thrown);
    }
  }
}
