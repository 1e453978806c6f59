package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.Message;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.stream.IntStream;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Makes one call as its plan says, and has it judged.
final class SoakCall {
  private final CallPlan plan;
  private final Script script;
  private final Judge judge;
  private final AtomicInteger replies = new AtomicInteger();
  private final CompletableFuture<CallResult> result = new CompletableFuture<>();

  /// What the subscriber was told, or OK.
  private final CompletableFuture<String> signalled = new CompletableFuture<>();

  /// Opens when it has ended, or has the replies after which it hangs up.
  private final CountDownLatch attention = new CountDownLatch(1);

  SoakCall(CallPlan plan, Judge judge) {
    this.plan = plan;
    this.script = plan.script();
    this.judge = judge;
  }

  /// Returns false if the call has hung.
  boolean run(TensorClient client, Duration patience) throws InterruptedException {
    List<Message> requests =
        IntStream.range(0, script.requests())
            .mapToObj(i -> plan.leasedRequests() ? script.leased(i, client) : script.plain(i))
            .toList();
    judge.add(Count.CALLS, 1);
    Disposable call =
        start(client, requests).subscribe(null, this::onError, () -> onSignal(Status.OK.name()));
    try {
      boolean attended =
          attention.await(
              Objects.requireNonNullElse(plan.hangUpIn(), patience).toNanos(),
              TimeUnit.NANOSECONDS);
      if (!attended && plan.hangUpIn() == null) {
        throw new TimeoutException();
      }
      boolean hungUp = !signalled.isDone();
      call.dispose();
      if (hungUp || !signalled.get().equals(Status.OK.name())) {
        overwrite(requests);
      }

      CallResult ended = result.get(patience.toNanos(), TimeUnit.NANOSECONDS);
      if (!hungUp && !signalled.get().equals(ended.status().name())) {
        Finding.WRONG.say(
            "the subscriber of call " + script.id() + " got " + signalled.get() + " for " + ended);
      }
      judge.onEnd(plan, ended, replies.get(), hungUp);
      return true;
    } catch (TimeoutException | ExecutionException e) {
      Finding.HUNG.say(
          "call " + script.id() + " has not ended after " + replies + " replies, and was " + plan);
      return false;
    } finally {
      call.dispose();
      requests.forEach(Message::close);
    }
  }

  private Flux<?> start(TensorClient client, List<Message> requests) {
    ClientCall call =
        client
            .route(plan.route().label())
            .header(Script.NAME, script.toText())
            .onEnd(result::complete);
    call = plan.deadline() == null ? call : call.deadline(plan.deadline());
    // The call closes what it streams, and the originals are to be overwritten.
    Flux<Message> streamed = Flux.fromIterable(requests).map(Script::retain);
    boolean streams = plan.route().streamsRequests();

    if (plan.leasedReplies()) {
      Function<Message, Mono<Void>> check = reply -> script.checkLeased(nextIndex(), reply);
      return streams ? call.using(streamed, check) : call.using(requests.getFirst(), check);
    }
    Flux<Message> checked =
        (streams ? call.stream(streamed) : call.stream(requests.getFirst()))
            .doOnNext(reply -> script.check(nextIndex(), reply));
    return plan.slow() ? checked.limitRate(1) : checked;
  }

  private int nextIndex() {
    int count = replies.incrementAndGet();
    if (count == plan.hangUpAfter()) {
      attention.countDown();
    }
    return plan.indexOfReply(count - 1);
  }

  private void onError(Throwable error) {
    onSignal(error instanceof StatusException failed ? failed.status().name() : error.toString());
  }

  private void onSignal(String signal) {
    signalled.complete(signal);
    attention.countDown();
  }

  /// A server that still got these bytes would report them.
  private void overwrite(List<Message> requests) {
    byte[] zeros = new byte[script.bytes()];
    for (Message request : requests) {
      try {
        request.tensor(Script.DATA).copyFrom(zeros);
        judge.add(Count.OVERWRITES, 1);
      } catch (IllegalStateException stillBeingRead) {
        judge.add(Count.OVERWRITES_REFUSED, 1);
      }
    }
  }
}
