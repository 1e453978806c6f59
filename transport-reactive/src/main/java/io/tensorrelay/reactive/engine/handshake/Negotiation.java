package io.tensorrelay.reactive.engine.handshake;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.EnumMap;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.scheduler.Schedulers;

/// The handshake's third step, which chooses a link's channels by trying providers, best first.
/// Thread-safe.
///
/// In each step of a trial, both sides send a frame and read the other's. A field `problem` from
/// either side fails that trial for both, and its other steps are left out. Between ranks the
/// trials have these steps, where `{}` is an empty frame:
///
/// - lanes: `lane` (the file's handle); `{}` after mapping the peer's and finding its salt.
/// - `shm`: `{}` after making staging slots; then lanes.
/// - a mapping transport (`cuda-ipc`): `{}`; `handle` and `probe` (the first 32 bytes behind it);
///   `{}` after reading the peer's probe.
/// - a paired transport (`nccl`): `version`; `id` (the leader's counts); `{}` twice, as each side
///   gets free of other peers, or with `rounds` the steps of [Turns]; `{}` after joining.
///
/// The transport that was asked for says which trials run:
///
/// - `tcp`: none.
/// - `shm`: `shm`.
/// - a GPU transport: lanes, which may fail; then that transport.
/// - `auto`: `shm`; then `transports` (names joined by commas; a `problem` without a GPU); then
///   those that both have, in the leader's order, until one works.
/// - `auto`, with the same `process`: `gpu`; if both have the same, `end` (a key within the JVM)
///   and `{}`, or else as above.
///
/// A client and a server choose in the same way, whatever the `process` is, but with these steps:
///
/// - same host: `folder` (the name of its folder of shared memory), after making an empty file in
///   it named `client-EPOCH` or `server-EPOCH` for itself; `{}` after finding the peer's file, in a
///   folder that is not its own. Each then removes its file.
/// - `shm`: same host. A side then maps only files of the folder that the peer has named.
/// - a mapping transport: `{}`; same host; `handle` and `probe`; `{}`.
/// - a paired transport: as between ranks. Under `auto` its first step is a `problem`.
///
/// One last `{}` opens the link.
public final class Negotiation {
  /// The feature of telling a sender where each tensor lands, so that its channel may depend on it.
  private static final String DESTINATIONS = "destinations";

  static final String LENDING = "lending";
  static final String GRANTS = "grants";
  static final String SMALL_LANES = "small-lanes";
  static final String ROUNDS = "rounds";
  static final String EARLY_CHUNKS = "early-chunks";

  private final Identity self;
  private final List<ChannelProvider> providers;
  private final SharedMemory shared;
  private final Loop loop;
  private final Workers workers;

  private final Turns turns = new Turns(Schedulers.parallel());

  public Negotiation(
      Identity self,
      List<ChannelProvider> providers,
      SharedMemory shared,
      Loop loop,
      Workers workers) {
    this.self = self;
    this.providers = providers;
    this.shared = shared;
    this.loop = loop;
    this.workers = workers;
  }

  /// What this side lists in its HELLO.
  public List<String> features() {
    return Stream.concat(
            Stream.of(DESTINATIONS, LENDING, GRANTS, SMALL_LANES, ROUNDS, EARLY_CHUNKS),
            providers.stream().filter(ChannelProvider::isExtension).map(Negotiation::featureOf))
        .toList();
  }

  /// Negotiates, and has `adopt` take the connection over on the loop. Blocks.
  ///
  /// @param memories whose pools the peer may be shown
  public <T> T run(
      Greeting greeting,
      Peer peer,
      Memories memories,
      Attempt attempt,
      Function<Connection, T> adopt) {
    Steps steps = new Steps(self, peer, greeting, attempt, shared, turns);
    FrameWriter out = new FrameWriter();
    IntFunction<ChannelContext> contexts =
        index -> new ChannelContext(loop, workers, memories, out, index);
    String transport = Transport.AUTO;
    boolean adopted = false;
    try {
      transport = greeting.transport(self.label(), peer.label());
      List<ChannelProvider> common = common(greeting, peer);
      ChannelTable channels =
          transport.equals(Transport.AUTO)
              ? best(common, greeting.bothHave(DESTINATIONS), contexts, steps)
              : named(transport, common, contexts.apply(0), steps);
      // Nothing but link frames and doorbells follows this step.
      steps.confirm(Map::of);
      T result =
          requireNonNull(loop.call(() -> adopt.apply(steps.toConnection(out, channels))).block());
      adopted = true;
      return result;
    } catch (Trial.Unavailable e) {
      throw new NativeFailureException(
          "transport %s cannot link %s and %s: %s"
              .formatted(
                  transport,
                  self.label(),
                  peer.label(),
                  greeting.onlyOwnHas(featureOf(transport))
                      ? peer.label() + " does not have it"
                      : e.getMessage()));
    } catch (ProtocolException e) {
      throw new PeerLostException(
          "lost " + peer.label() + " while connecting: " + e.getMessage(), peer.id(), Arrival.NO);
    } finally {
      if (!adopted) {
        steps.undoTo(0);
        greeting.conversation().close();
      }
    }
  }

  /// The providers that both sides have. Extensions keep their places, in the leader's order.
  private List<ChannelProvider> common(Greeting greeting, Peer peer) {
    List<String> order =
        (peer.role() == Peer.Role.FOLLOWER ? greeting.peer() : greeting.own()).features();
    List<ChannelProvider> usable =
        providers.stream()
            .filter(provider -> !provider.isExtension() || greeting.bothHave(featureOf(provider)))
            .toList();
    Iterator<ChannelProvider> extensions =
        usable.stream()
            .filter(ChannelProvider::isExtension)
            .sorted(Comparator.comparingInt(provider -> order.indexOf(featureOf(provider))))
            .iterator();
    return usable.stream()
        .map(provider -> provider.isExtension() ? extensions.next() : provider)
        .toList();
  }

  private static ChannelTable named(
      String transport, List<ChannelProvider> common, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    for (ChannelProvider provider : common) {
      if (provider.answersTo(transport)) {
        ChannelTable.Choice opened = provider.open(transport, context, trial);
        // The name of an extension does not say what it runs over.
        String reason =
            "asked for by name"
                + (provider.isExtension() ? "; " + opened.transport().reason() : "");
        return ChannelTable.single(
            new ChannelTable.Choice(opened.channel(), new Transport(transport, reason)));
      }
    }
    throw new Trial.Unavailable("they do not both have it");
  }

  /// Each direction gets the first provider that suits it and works, or else that of the host.
  private static ChannelTable best(
      List<ChannelProvider> common,
      boolean byDestination,
      IntFunction<ChannelContext> contexts,
      Trial trial)
      throws Trial.Unavailable {
    List<Channel> opened = new ArrayList<>();
    Map<Direction, ChannelTable.Choice> choices = new EnumMap<>(Direction.class);
    Map<Direction, List<String>> problems = new EnumMap<>(Direction.class);
    for (ChannelProvider provider : common) {
      List<Direction> wanted =
          Stream.of(Direction.values())
              .filter(way ->
                  !choices.containsKey(way) && provider.suits(byDestination ? way : way.usual()))
              .toList();
      if (wanted.isEmpty()) {
        continue;
      }
      try {
        ChannelTable.Choice choice =
            trial.attempt(
                () -> provider.open(Transport.AUTO, contexts.apply(opened.size()), trial));
        opened.add(choice.channel());
        wanted.forEach(way -> choices.put(way, explained(choice, problems.get(way))));
      } catch (Trial.Unavailable e) {
        String problem = provider.name() + " did not work: " + e.getMessage();
        wanted.stream()
            .filter(_ -> !provider.failsQuietly())
            .forEach(way -> problems.computeIfAbsent(way, _ -> new ArrayList<>()).add(problem));
      }
    }
    ChannelTable.Choice host = choices.get(Direction.HOST_TO_HOST);
    if (host == null) {
      throw new Trial.Unavailable("no channel carries host memory");
    }
    Stream.of(Direction.values())
        .forEach(way -> choices.putIfAbsent(way, explained(host, problems.get(way))));
    return new ChannelTable(opened, choices);
  }

  /// Says first why the better ones did not work.
  private static ChannelTable.Choice explained(
      ChannelTable.Choice choice, @Nullable List<String> problems) {
    Transport transport = choice.transport();
    String reason =
        Stream.concat(
                Objects.requireNonNullElse(problems, List.<String>of()).stream(),
                Stream.of(transport.reason()))
            .filter(words -> !words.isEmpty())
            .collect(Collectors.joining("; "));
    return new ChannelTable.Choice(choice.channel(), new Transport(transport.name(), reason));
  }

  private static String featureOf(ChannelProvider provider) {
    return featureOf(provider.name());
  }

  private static String featureOf(String transport) {
    return "channel:" + transport;
  }
}
