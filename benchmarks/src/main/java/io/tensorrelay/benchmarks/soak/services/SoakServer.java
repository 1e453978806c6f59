package io.tensorrelay.benchmarks.soak.services;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.ServerInterceptor;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorServer;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A Java server's process. It checks every request, answers as the call's [Script] says, and
/// drains on SIGTERM.
public final class SoakServer {
  /// The trailer in which a server repeats a call's id.
  static final String TRAILER = "id";

  private static final Duration NARROW_PAUSE = Duration.ofMillis(5);

  private SoakServer() {}

  /// Takes its id, its log, the folder for shared memory, and the plan.
  public static void main(String[] args) throws IOException, InterruptedException {
    run(args, (call, next) -> next.handle(call));
  }

  /// `outermost` goes around all else.
  static void run(String[] args, ServerInterceptor outermost)
      throws IOException, InterruptedException {
    ServicePlan plan = ServicePlan.fromArguments(List.of(args).subList(3, args.length));
    IdLog log = new IdLog(Path.of(args[1]));
    ServerBuilder builder =
        plan.applyTo(TensorServer.builder(), Path.of(args[2]))
            .id(args[0])
            .drainTimeout(plan.timeout())
            .intercept(outermost)
            .intercept((call, next) -> {
              int id = Script.of(call).id();
              log.add(id);
              call.trailer(TRAILER, Integer.toString(id));
              return next.handle(call);
            });
    for (SoakRoute route : SoakRoute.values()) {
      builder.route(route.label(), handlerOf(route));
    }
    TensorServer server = requireNonNull(builder.start().block());
    Orders.follow(
        "127.0.0.1:" + server.address().getPort(),
        _ -> Orders.measure(List.of(server.stats()), plan));
  }

  private static Route handlerOf(SoakRoute route) {
    return switch (route) {
      case UNARY -> Route.unary(request -> Mono.just(answer(request)));
      case BLOCKING -> Route.blocking(SoakServer::answer);
      case BATCHED ->
          Route.batched(
              8, Duration.ofMillis(1), batch -> batch.stream().map(SoakServer::answer).toList());
      case DOWNLOAD ->
          Route.of(call ->
              call.request()
                  .map(SoakServer::checked)
                  .flatMapMany(script ->
                      Flux.range(Script.REPLY, script.replies())
                          .map(script::plain)
                          .concatWith(ending(script))));
      case POOLED_DOWNLOAD -> Route.blockingStream(SoakServer::downloadFromPool);
      case UPLOAD -> Route.of(SoakServer::upload);
      case ECHO -> Route.of(SoakServer::echo);
      case NARROW ->
          Route.blocking(
                  request -> {
                    Thread.sleep(NARROW_PAUSE);
                    return answer(request);
                  })
              .maxCalls(1)
              .queue(1);
    };
  }

  private static Script checked(Message request) {
    Script script = Script.parse(request.string(Script.NAME));
    script.check(0, request);
    return script;
  }

  private static Message answer(Message request) {
    return onlyReply(checked(request));
  }

  private static Message onlyReply(Script script) {
    if (script.ending() == Script.Ending.FAIL) {
      throw Status.ABORTED.error(script.failure());
    }
    return script.plain(Script.REPLY);
  }

  private static void downloadFromPool(ServerCall call, Consumer<Message> replies) {
    Script script = checked(requireNonNull(call.request().block()));
    for (int i = 0; i < script.replies(); i++) {
      replies.accept(script.leased(Script.REPLY + i, call));
    }
    ending(script).block();
  }

  private static Mono<Message> upload(ServerCall call) {
    Script script = Script.of(call);
    AtomicInteger taken = new AtomicInteger();
    return call.requests()
        .doOnNext(request -> script.check(taken.getAndIncrement(), request))
        .then(
            Mono.fromSupplier(() -> {
              if (taken.get() != script.requests()) {
                Finding.WRONG.say(
                    "the requests of call "
                        + script.id()
                        + " looked complete after "
                        + taken
                        + " of "
                        + script.requests());
              }
              return onlyReply(script);
            }));
  }

  private static Flux<Message> echo(ServerCall call) {
    Script script = Script.of(call);
    AtomicInteger taken = new AtomicInteger();
    return call.usingRequests(
            request -> script.checkLeased(taken.getAndIncrement(), request).thenReturn(request))
        .concatWith(ending(script));
  }

  private static Mono<Message> ending(Script script) {
    return switch (script.ending()) {
      case OK -> Mono.empty();
      case FAIL -> Mono.error(() -> Status.ABORTED.error(script.failure()));
      case STALL -> Mono.never();
    };
  }
}
