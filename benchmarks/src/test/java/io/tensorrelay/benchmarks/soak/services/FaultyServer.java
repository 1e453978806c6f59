package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.Message;
import io.tensorrelay.service.Handler;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A server that mistreats some calls, each in a way that the soak must report.
public final class FaultyServer {
  /// Near the end of a run of 2,000 calls, since a hang ends it.
  private static final int FIRST_TO_HANG = 1900;

  private FaultyServer() {}

  public static void main(String[] args) throws IOException, InterruptedException {
    SoakServer.run(args, FaultyServer::mistreat);
  }

  private static Publisher<Message> mistreat(ServerCall call, Handler next) {
    int id = Script.of(call).id();
    if (id >= FIRST_TO_HANG) {
      return Flux.never();
    }
    Flux<Message> replies = Flux.from(next.handle(call));
    return switch (id % 400) {
      case 0 -> replies.map(FaultyServer::flipLastBit);
      case 1 ->
          replies
              .onErrorComplete()
              .concatWith(Mono.error(Status.UNAVAILABLE.error("though it is alive")));
      case 2 -> replies.take(Math.max(0, Script.of(call).replies() - 1));
      // For the second time.
      case 3 -> next.handle(call);
      case 4 -> replies.doFirst(() -> call.allocate(DType.UINT8, Shape.of(64)).address());
      default -> replies;
    };
  }

  private static Message flipLastBit(Message reply) {
    byte[] bytes = reply.bytes(Script.DATA);
    if (bytes.length > 0) {
      bytes[bytes.length - 1] ^= 1;
    }
    return reply.with(Script.DATA, Tensor.of(bytes));
  }
}
