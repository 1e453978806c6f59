package io.tensorrelay.reactive.weights;

import io.tensorrelay.reactive.weights.ServerReport.State;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One server's steps in a push, and what is known of its state. Steps run one at a time.
final class Server {
  private static final Duration FLUSH_PAUSE = Duration.ofMillis(200);

  private final Endpoint endpoint;
  private final Protocol protocol;
  private final AtomicInteger buckets = new AtomicInteger();
  private final AtomicReference<@Nullable String> problem = new AtomicReference<>();
  private volatile CompletableFuture<?> step = CompletableFuture.completedFuture(true);
  private volatile State state = State.UNCHANGED;
  private volatile @Nullable Call unanswered;
  private volatile int ranks;
  private volatile boolean invited;
  private volatile boolean updateOpen;
  private volatile boolean abandoned;

  Server(Endpoint endpoint, Protocol protocol) {
    this.endpoint = endpoint;
    this.protocol = protocol;
  }

  /// Starts a step. It goes on after another server's failure, since its reply tells the state.
  CompletableFuture<?> start(Function<Server, Mono<?>> action) {
    CompletableFuture<?> started = action.apply(this).toFuture();
    step = started;
    return started;
  }

  Mono<Void> describe() {
    String hint =
        protocol instanceof Vllm ? "is it vLLM, with VLLM_SERVER_DEV_MODE=1?" : "is it SGLang?";
    return ask(protocol.describe(), description -> ranks = protocol.ranks(description))
        .switchIfEmpty(
            Mono.error(() -> failure(protocol.describe().getFirst(), "HTTP 404: " + hint)))
        .flatMap(description -> ask(protocol.describeModel(description), protocol::checkModel))
        .then();
  }

  /// Makes the first of these calls that the server knows, and gives `reader` its reply.
  private Mono<Reply> ask(List<Call> calls, Consumer<Reply> reader) {
    return Flux.fromIterable(calls)
        .concatMap(
            call ->
                send(call)
                    .filter(reply -> !reply.isAbsent())
                    .doOnNext(reply -> read(call, reply, reader)),
            0)
        .next();
  }

  private void read(Call call, Reply reply, Consumer<Reply> reader) {
    check(call, reply);
    try {
      reader.accept(reply);
    } catch (IllegalArgumentException e) {
      throw failure(call, e.getMessage());
    }
  }

  int ranks() {
    return ranks;
  }

  Mono<Void> join(Protocol.Invitation invitation) {
    invited = true;
    return require(protocol.join(invitation), () -> {});
  }

  Mono<Void> invite(Call call) {
    String hint = " (it needs --weight-transfer-config '{\"backend\":\"tensor_relay\"}')";
    return send(call)
        .filter(reply -> !reply.isSuccess())
        .flatMap(reply -> Mono.error(failure(call, reply + hint)));
  }

  /// Makes a request that changes neither the weights nor whether it is paused.
  Mono<Void> tell(Call call) {
    return require(call, () -> {});
  }

  /// A release that opens its updates may take none before that, and opening drops weights.
  Mono<Void> checkTakesProbes() {
    String refusal = "this release takes weights only when paused, so its link cannot be checked";
    return send(Sglang.HAS_BEGIN)
        .filter(reply -> !reply.isAbsent())
        .flatMap(reply ->
            Mono.error(
                failure(Sglang.HAS_BEGIN, reply.status() == 405 ? refusal : reply.toString())));
  }

  /// A loader that refuses the tensor by its name has received it.
  Mono<Void> probe(Call call) {
    return send(call)
        .filter(reply -> !reply.body().contains(Sglang.PROBE.name()))
        .doOnNext(reply -> check(call, reply))
        .then();
  }

  /// Opens an update of the plug-in's, which leaves the weights alone.
  Mono<Void> open(boolean leftOpen) {
    Mono<Void> closed = leftOpen ? tell(protocol.end(false)) : Mono.empty();
    return closed.then(require(protocol.begin(), () -> updateOpen = true));
  }

  /// Has the plug-in load all that it holds.
  Mono<Void> load(Call call) {
    state = State.PARTLY_UPDATED;
    return update(call);
  }

  Mono<Void> pause() {
    state = State.MAYBE_PAUSED;
    return require(protocol.pause(), () -> state = State.PAUSED);
  }

  Mono<Void> flush() {
    long startNs = System.nanoTime();
    return Mono.justOrEmpty(protocol.flush()).flatMap(call -> flush(call, startNs));
  }

  private Mono<Void> flush(Call call, long startNs) {
    return send(call)
        .filter(reply ->
            reply.status() != 400
                || abandoned
                || Duration.ofNanos(System.nanoTime() - startNs).compareTo(endpoint.timeout()) > 0)
        .repeatWhenEmpty(tries -> tries.delayElements(FLUSH_PAUSE))
        .doOnNext(reply -> check(call, reply))
        .then();
  }

  Mono<Void> begin() {
    // Opening an update may already unpack or drop the weights.
    state = State.PARTLY_UPDATED;
    Call call = protocol.begin();
    return send(call)
        .filter(reply -> !reply.isAbsent())
        .doOnNext(reply -> {
          if (!reply.isSuccess()) {
            // Only the operator knows whether an open update is a live pusher's.
            throw failure(
                call,
                reply
                    + " (if an earlier push left an update open, close it with "
                    + protocol.end(false)
                    + ")");
          }
          updateOpen = true;
        })
        .then();
  }

  Mono<Void> update(Call call) {
    return require(call, buckets::incrementAndGet);
  }

  Mono<Void> end() {
    return closeUpdate(true).then(Mono.fromRunnable(() -> state = State.UPDATED));
  }

  private Mono<Void> closeUpdate(boolean whole) {
    boolean open = updateOpen;
    updateOpen = false;
    return open ? require(protocol.end(whole), () -> {}) : Mono.empty();
  }

  Mono<Void> resume() {
    return require(protocol.resume(), () -> state = State.RESUMED);
  }

  Mono<Void> leave() {
    return Mono.justOrEmpty(protocol.leave().filter(_ -> invited))
        .flatMap(call ->
            send(call).filter(reply -> !reply.isAbsent()).doOnNext(reply -> check(call, reply)))
        .then();
  }

  /// After a failure, lets the running step end and then readies the server for another push. It is
  /// never resumed: even weights that this push has not touched may be half of an earlier one's.
  Mono<Void> abandon() {
    abandoned = true;
    return Mono.fromFuture(step.handle((_, _) -> true))
        .then(whileAnswering(Mono.defer(() -> closeUpdate(false))))
        .then(whileAnswering(Mono.defer(this::leave)));
  }

  private Mono<Void> whileAnswering(Mono<Void> action) {
    return Mono.defer(() -> unanswered == null ? action.onErrorComplete() : Mono.empty());
  }

  ServerReport report() {
    Call call = unanswered;
    String failed = problem.get();
    return new ServerReport(
        endpoint.base(),
        state,
        buckets.get(),
        call == null,
        failed == null && call != null ? call + ": no reply yet" : failed);
  }

  private Mono<Void> require(Call call, Runnable onSuccess) {
    return send(call)
        .doOnNext(reply -> {
          check(call, reply);
          onSuccess.run();
        })
        .then();
  }

  private Mono<Reply> send(Call call) {
    return endpoint
        .send(call)
        .doFirst(() -> unanswered = call)
        .doOnNext(_ -> unanswered = null)
        .onErrorMap(IOException.class, error -> failure(call, error.getMessage()));
  }

  private void check(Call call, Reply reply) {
    if (!reply.isSuccess()) {
      throw failure(call, reply.toString());
    }
  }

  private IllegalStateException failure(Call call, @Nullable String how) {
    return failure(call + ": " + how);
  }

  /// Notes what has gone wrong here, for the report. Any thread may call it.
  IllegalStateException failure(String how) {
    problem.compareAndSet(null, how);
    return new IllegalStateException(endpoint + ": " + how);
  }
}
