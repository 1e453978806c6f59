package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.receive.Form;
import io.tensorrelay.reactive.engine.receive.Landing;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.tensor.DeviceOrder;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A stream that carries one call, on either side. Its owner ends it, with [#end] or [#cancel]. For
/// the loop, but its publishers can be subscribed to from any thread.
public final class CallStream {
  private final NamedStream stream;
  private final Publishers publishers;
  private final Landing landing;

  CallStream(NamedStream stream, Publishers publishers, Landing landing) {
    this.stream = stream;
    this.publishers = publishers;
    this.landing = landing;
    stream.inbox().landIn(landing.collected());
  }

  /// What the peer has sent, as tensors that need no closing.
  public Flux<Message> plainMessages() {
    return publishers.elements(
        Form.PLAIN_MESSAGES, delivery -> delivery.attach(List.of(stream.inbox())));
  }

  /// The same in the pools of `memories`, for the subscriber to close.
  public Flux<Message> leasedMessages(Memories memories) {
    return publishers.elements(
        Form.MESSAGES,
        delivery -> {
          if (delivery.attach(List.of(stream.inbox()))) {
            stream.inbox().landIn(landing.inPools(memories));
          }
        });
  }

  /// Sends without a deadline, and leaves the stream open however that ends.
  public Flux<Completion> send(Publisher<Message> messages, @Nullable DeviceOrder order) {
    return publishers
        .sink(stream::outbox)
        .sendMessages(
            messages, order == null ? Limits.NO_DEADLINE : Limits.NO_DEADLINE.withOrder(order));
  }

  /// The attributes of the peer's OPEN or JOIN, when that has come.
  public Mono<Map<String, String>> attributes() {
    return stream.attributes();
  }

  /// The attributes of the peer's END, when that has come.
  public Mono<Map<String, String>> closingAttributes() {
    return stream.closingAttributes();
  }

  /// Tells the client that a handler has the call.
  public void takeUp() {
    stream.takeUp(Map.of());
  }

  /// Ends this direction behind the messages sent so far.
  public void end(Map<String, String> closing) {
    stream.end(closing);
  }

  /// Tells the peer to send no more, and frees what has not been emitted.
  public void stopReceiving(String why) {
    stream.stopReceiving(why);
    stream.inbox().discard(Reason.cancelled(why), Cause.closed(why));
  }

  /// Ends both directions, and frees what has not been emitted. Safe to repeat.
  public void cancel(Reason reason) {
    stream.reset(reason, Cause.closed(reason.text()));
    stream.inbox().discard(reason, Cause.closed(reason.text()));
  }

  /// Sets what runs, as a command, when both directions have ended in any way.
  public void afterFinish(Runnable action) {
    stream.afterFinish(action);
  }

  /// Callable from any thread.
  public boolean isFinished() {
    return stream.isFinished();
  }

  /// Whether a message of the peer's was lost.
  public boolean hasGap() {
    return stream.inbox().hasGap();
  }

  /// Whether the peer takes no more messages.
  public boolean isUnheard() {
    return stream.isUnheard();
  }

  /// Whether it is certain that no handler has had the call, nor will.
  public boolean wasRefused() {
    return stream.isFinished() && !stream.mayBeSeen();
  }
}
