package io.tensorrelay.samples.server;

import io.tensorrelay.Message;
import io.tensorrelay.service.ServerCall;
import reactor.core.publisher.Flux;

/// A worker whose answer is its prompt, repeated, so that any client can check it.
public final class ToyModel {
  private ToyModel() {}

  public static Flux<Message> generate(ServerCall call) {
    return call.request()
        .flatMapMany(request -> {
          int[] prompt = request.string("prompt").codePoints().toArray();
          return Flux.range(0, request.intValue("tokens"))
              .map(step -> Message.of("text", Character.toString(prompt[step % prompt.length])));
        });
  }
}
