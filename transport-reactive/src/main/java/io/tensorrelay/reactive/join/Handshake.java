package io.tensorrelay.reactive.join;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.relay.Edges;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import java.util.Map;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// The first four frames on a connection: a HELLO each way, the dialler's proof, and the listener's
/// proof with its verdict.
///
/// The listener acts on nothing until the dialler has proved the secret.
final class Handshake {
  /// What a listener answers.
  enum Verdict {
    WELCOME,
    LATER,
    STALE,
    REFUSED,
    UNPROVEN
  }

  /// A dial that the listener did not welcome.
  static final class Declined extends RuntimeException {
    private static final long serialVersionUID = 1L;

    final Verdict verdict;

    /// The rank that an `UNPROVEN` peer claims.
    final int peer;

    Declined(Verdict verdict, String why) {
      this(verdict, why, -1);
    }

    private Declined(Verdict verdict, String why, int peer) {
      super(why, null, false, false);
      this.verdict = verdict;
      this.peer = peer;
    }
  }

  /// Decides on diallers.
  interface Host {
    /// Whether this start of the rank will never admit anyone again.
    boolean isOver();

    /// Judges one that has proved the secret, by throwing [Declined] or returning.
    void admit(Greeting greeting, long lostEpoch);
  }

  private static final String DIALLER = "dialler";
  private static final String LISTENER = "listener";

  private final RelaySettings settings;
  private final Card card;
  private final Secret secret;

  Handshake(RelaySettings settings, Card card) {
    this.settings = settings;
    this.card = card;
    this.secret = new Secret(settings.access().secret());
  }

  /// Greets `rank` at `target`. `lostEpoch` names a link to it that this side has dropped, or is 0.
  Mono<Greeting> dial(Conversation conversation, int rank, Card target, long lostEpoch) {
    Hello own = Hello.of(settings, card);
    Map<String, String> said = call(own, target, lostEpoch);
    conversation.say(said);
    return conversation
        .hear()
        .flatMap(heard -> {
          checkVerdict(heard);
          Hello peer = Hello.read(heard, own.rank());
          conversation.say(Map.of("proof", secret.proof(DIALLER, said, heard)));
          return conversation
              .hear()
              .map(answer -> {
                if (!secret.accepts(new Fields(answer).raw("proof"), LISTENER, said, heard)
                    || Verdict.UNPROVEN.name().equals(answer.get("verdict"))) {
                  throw unproven(own.rank(), rank);
                }
                Edges edges = own.edgesWith(peer);
                checkVerdict(answer);
                ProtocolException.check(peer.rank() == rank, "another rank answered");
                return new Greeting(conversation, own, peer, edges);
              });
        });
  }

  /// Goes only as far as the HELLO of whoever has the card `target`, and emits that.
  Mono<Hello> probe(Conversation conversation, Card target) {
    Hello own = Hello.of(settings, card);
    conversation.say(call(own, target, 0));
    return conversation
        .hear()
        .doOnNext(Handshake::checkVerdict)
        .map(heard -> Hello.read(heard, own.rank()));
  }

  private Map<String, String> call(Hello own, Card target, long lostEpoch) {
    Map<String, String> said = own.fields();
    said.put("target", target.nonce());
    said.put("lost", Long.toString(lostEpoch));
    if (!settings.meeting().runId().isEmpty()) {
      said.put("run", settings.meeting().runId());
    }
    return said;
  }

  /// Why a dialler has come to the wrong place, if it has.
  private @Nullable String whyStale(Map<String, String> heard, Host host) {
    String run = settings.meeting().runId();
    if (!card.nonce().equals(heard.get("target"))) {
      return "another relay listens at its address";
    } else if (!run.isEmpty() && !run.equals(heard.getOrDefault("run", run))) {
      return "it belongs to another run, by its run id (TORCHELASTIC_RUN_ID)";
    }
    return host.isOver() ? "it takes no more peers" : null;
  }

  /// Answers a dialler, and emits it if `host` admits it.
  Mono<Greeting> answer(Conversation conversation, Host host) {
    Hello own = Hello.of(settings, card);
    Map<String, String> said = own.fields();
    return conversation
        .hear()
        .flatMap(heard -> {
          String stale = whyStale(heard, host);
          if (stale != null) {
            conversation.say(Map.of("verdict", Verdict.STALE.name(), "why", stale));
            throw new ProtocolException("it was meant for another relay");
          }
          conversation.say(said);
          ProtocolException.check(
              Integer.toString(Limits.VERSION).equals(heard.get("version")),
              "it speaks another version");
          Hello peer = Hello.read(heard, own.rank());
          return conversation
              .hear()
              .map(answer -> {
                if (!secret.accepts(new Fields(answer).raw("proof"), DIALLER, heard, said)) {
                  conversation.say(Map.of("proof", "", "verdict", Verdict.UNPROVEN.name()));
                  throw unproven(own.rank(), peer.rank());
                }
                return judge(
                    conversation,
                    secret.proof(LISTENER, heard, said),
                    () -> {
                      Greeting greeting =
                          new Greeting(conversation, own, peer, own.edgesWith(peer));
                      host.admit(greeting, new Fields(heard).number("lost"));
                      return greeting;
                    });
              });
        });
  }

  private static Greeting judge(Conversation conversation, String proof, Supplier<Greeting> admit) {
    try {
      Greeting greeting = admit.get();
      conversation.say(Map.of("proof", proof, "verdict", Verdict.WELCOME.name()));
      return greeting;
    } catch (Declined | MismatchException e) {
      Verdict verdict = e instanceof Declined declined ? declined.verdict : Verdict.REFUSED;
      conversation.say(
          Map.of("proof", proof, "verdict", verdict.name(), "why", String.valueOf(e.getMessage())));
      throw e;
    }
  }

  private static void checkVerdict(Map<String, String> fields) {
    String name = fields.getOrDefault("verdict", Verdict.WELCOME.name());
    if (!name.equals(Verdict.WELCOME.name())) {
      Verdict verdict =
          Stream.of(Verdict.values())
              .filter(known -> known.name().equals(name))
              .findFirst()
              .orElse(Verdict.REFUSED);
      throw new Declined(verdict, new Fields(fields).text("why"));
    }
  }

  private static Declined unproven(int self, int peer) {
    return new Declined(
        Verdict.UNPROVEN,
        "rank " + self + " and rank " + peer + " do not have the same secret",
        peer);
  }
}
