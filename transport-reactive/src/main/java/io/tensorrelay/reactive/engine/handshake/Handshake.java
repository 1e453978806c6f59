package io.tensorrelay.reactive.engine.handshake;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Declined.Verdict;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// The first of the three steps to a link, authenticating, around the second, an [Admission]. The
/// third is a [Negotiation].
///
/// It takes four frames: a HELLO each way, the dialler's proof, and the listener's proof with its
/// verdict. The listener acts on nothing until the dialler has proved the secret.
///
/// Each frame holds one `attrs`, in which numbers are decimal and bytes hexadecimal:
///
/// - The dialler sends a HELLO. A rank adds `target` (the nonce on the card), `lost` (the epoch of
///   a link that it has dropped, or 0), and `run` if it has a run id.
/// - The listener sends a HELLO; or `verdict` = `STALE` if `target` is not its nonce, both have run
///   ids that differ, or it takes no more peers.
/// - The dialler sends `proof`.
/// - The listener sends `proof`, and `verdict`: `WELCOME`, `LATER`, `REFUSED` or `UNPROVEN`, with
///   `why`.
public final class Handshake {
  private static final String DIALLER = "dialler";
  private static final String LISTENER = "listener";

  private final Identity self;
  private final Secret secret;
  private final RelaySettings.Placement placement;
  private final List<String> features;

  public Handshake(
      Identity self,
      @Nullable String secret,
      RelaySettings.Placement placement,
      List<String> features) {
    this.self = self;
    this.secret = new Secret(secret);
    this.placement = placement;
    this.features = features;
  }

  /// Greets a listener, and emits it if each admits the other.
  public Mono<Greeting> dial(Conversation conversation, Admission admission) {
    Hello own = hello(admission.fields());
    return call(conversation, own, admission)
        .flatMap(peer -> {
          conversation.say(Map.of("proof", secret.proof(DIALLER, said(own), said(peer))));
          return conversation
              .hear()
              .map(answer -> {
                if (!secret.accepts(
                        new Fields(answer).raw("proof"), LISTENER, said(own), said(peer))
                    || Verdict.UNPROVEN.name().equals(answer.get("verdict"))) {
                  throw unproven(peer, admission);
                }
                Greeting greeting = new Greeting(conversation, own, peer);
                admission.admit(greeting);
                checkVerdict(answer);
                return greeting;
              });
        });
  }

  /// Goes only as far as a listener's HELLO, and emits that.
  public Mono<Hello> probe(Conversation conversation, Admission admission) {
    return call(conversation, hello(admission.fields()), admission);
  }

  /// Answers a dialler, and emits it if it is admitted.
  public Mono<Greeting> answer(Conversation conversation, Admission admission) {
    Hello own = hello(admission.fields());
    return conversation
        .hear()
        .map(heard -> new Hello(new Fields(heard)))
        .flatMap(peer -> {
          String stale = admission.whyStale(peer);
          if (stale != null) {
            conversation.say(Map.of("verdict", Verdict.STALE.name(), "why", stale));
            throw new ProtocolException("it was meant for another relay");
          }
          conversation.say(said(own));
          ProtocolException.check(
              peer.fields().number("version") == Limits.VERSION, "it speaks another version");
          return conversation
              .hear()
              .map(answer ->
                  judge(new Greeting(conversation, own, peer), new Fields(answer), admission));
        });
  }

  /// The greeting of a connection that reads what it writes.
  public Greeting toSelf(Conversation loopback) {
    Hello own = hello(Map.of());
    return new Greeting(loopback, own, own);
  }

  private Mono<Hello> call(Conversation conversation, Hello own, Admission admission) {
    conversation.say(said(own));
    return conversation
        .hear()
        .map(heard -> {
          checkVerdict(heard);
          Hello peer = new Hello(new Fields(heard));
          long version = peer.fields().number("version");
          if (version != Limits.VERSION) {
            throw new MismatchException(
                self.label()
                    + " speaks protocol version "
                    + Limits.VERSION
                    + ", but "
                    + admission.label(peer)
                    + " speaks version "
                    + version);
          }
          return peer;
        });
  }

  private Greeting judge(Greeting greeting, Fields answer, Admission admission) {
    Conversation conversation = greeting.conversation();
    Map<String, String> heard = said(greeting.peer());
    if (!secret.accepts(answer.raw("proof"), DIALLER, heard, said(greeting.own()))) {
      conversation.say(Map.of("proof", "", "verdict", Verdict.UNPROVEN.name()));
      throw unproven(greeting.peer(), admission);
    }
    String proof = secret.proof(LISTENER, heard, said(greeting.own()));
    try {
      admission.admit(greeting);
      conversation.say(Map.of("proof", proof, "verdict", Verdict.WELCOME.name()));
      return greeting;
    } catch (Declined | MismatchException e) {
      Verdict verdict = e instanceof Declined declined ? declined.verdict() : Verdict.REFUSED;
      conversation.say(
          Map.of("proof", proof, "verdict", verdict.name(), "why", String.valueOf(e.getMessage())));
      throw e;
    }
  }

  private Hello hello(Map<String, String> more) {
    return Hello.of(self, placement, features, more);
  }

  private static Map<String, String> said(Hello hello) {
    return hello.fields().values();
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

  private Declined unproven(Hello peer, Admission admission) {
    return new Declined(
        Verdict.UNPROVEN,
        self.label() + " and " + admission.label(peer) + " do not have the same secret",
        peer);
  }
}
