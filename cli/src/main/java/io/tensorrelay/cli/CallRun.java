package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import java.time.Duration;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// One call of the `call` command, from its start to its last line.
final class CallRun {
  private final int number;
  private final CallPrinter printer;
  private final @Nullable ReplyFile file;
  private final AtomicLong messages = new AtomicLong();
  private volatile @Nullable CallResult ended;

  CallRun(int number, CallPrinter printer, @Nullable ReplyFile file) {
    this.number = number;
    this.printer = printer;
    this.file = file;
  }

  /// Sends `requests`, or `values` as the one request if that is null. Emits whether the call was
  /// OK.
  Mono<Boolean> run(ClientCall settings, Message values, @Nullable Flux<Message> requests) {
    long startNs = System.nanoTime();
    ClientCall call = settings.onEnd(result -> ended = result);
    Flux<Void> replies =
        requests == null ? call.using(values, this::onReply) : call.using(requests, this::onReply);
    return replies
        .then(Mono.fromSupplier(() -> requireNonNull(ended)))
        .onErrorResume(error ->
            Mono.just(failure(call.route(), error, Duration.ofNanos(System.nanoTime() - startNs))))
        .flatMap(this::save)
        .flatMap(result ->
            printer.end(number, result, messages.get()).thenReturn(result.status() == Status.OK));
  }

  private Mono<Void> onReply(Message reply) {
    messages.incrementAndGet();
    Mono<Void> shown = printer.reply(number, reply);
    return file == null ? shown : shown.then(offLoop(() -> file.add(reply)));
  }

  /// Before the call's line, so that whoever reads OK finds the file.
  private Mono<CallResult> save(CallResult result) {
    if (file == null || result.status() != Status.OK) {
      return Mono.just(result);
    }
    return offLoop(file::commit)
        .thenReturn(result)
        .onErrorResume(error -> Mono.just(failure(result.route(), error, result.elapsed())));
  }

  /// An error of this side's, such as a full disk, counts as a hang-up.
  private CallResult failure(String route, Throwable error, Duration elapsed) {
    if (error instanceof StatusException failed) {
      return new CallResult(
          route,
          failed.status(),
          failed.description(),
          failed.server(),
          failed.trailers(),
          elapsed);
    }
    CallResult known = ended;
    return new CallResult(
        route,
        Status.CANCELLED,
        Objects.requireNonNullElse(error.getMessage(), error.toString()),
        known == null ? "" : known.server(),
        Map.of(),
        elapsed);
  }

  private static Mono<Void> offLoop(Runnable work) {
    return Mono.<Void>fromRunnable(work).subscribeOn(Schedulers.boundedElastic());
  }
}
