package io.tensorrelay.spring;

import io.tensorrelay.Message;
import io.tensorrelay.service.ServerCall;
import java.util.concurrent.CountDownLatch;
import reactor.core.publisher.Mono;

/// The routes of a worker.
class Worker {
  final CountDownLatch entered = new CountDownLatch(1);
  final CountDownLatch mayLeave = new CountDownLatch(1);

  @TensorRoute
  Mono<Message> echo(Message request, ServerCall call) {
    return Mono.just(request.with("tenant", call.headers().getOrDefault("tenant", "none")));
  }

  @TensorRoute
  Message held(Message request) throws InterruptedException {
    entered.countDown();
    mayLeave.await();
    return request;
  }
}
