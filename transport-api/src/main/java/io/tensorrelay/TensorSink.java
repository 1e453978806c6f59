package io.tensorrelay;

import io.tensorrelay.tensor.Tensor;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The sending side of a stream.
///
/// Publishers are cold, and signal on the relay's thread unless the relay has a callback scheduler.
/// Cancelling or timing out takes effect at once, and the source may then be overwritten: changed
/// bytes are never delivered. Its memory stays leased until [Tensor#released()].
public interface TensorSink {
  /// Sends a tensor on each subscription. It is borrowed from then on, and the caller closes it.
  Mono<Completion> put(Tensor tensor, TransferOptions options);

  /// Sends a message as a unit, borrowing its tensors as `put` of a tensor does.
  Mono<Completion> put(Message message, TransferOptions options);

  /// Sends each element in order, closes it, and emits its completion.
  ///
  /// Elements are requested as the receiver's demand and the credits allow, and one ahead of that.
  /// A receiver that holds the stream open may withhold demand without limit, unless `options` has
  /// a timeout. If the receiver cancels, so is the publisher cancelled.
  ///
  /// On a named stream, the publisher's completion ends this direction; its error, or a failed
  /// element, fails the stream; and cancelling cancels the stream. The default stream stays open.
  Flux<Completion> send(Publisher<Tensor> tensors, TransferOptions options);

  /// As `send`, for messages.
  Flux<Completion> sendMessages(Publisher<Message> messages, TransferOptions options);

  default Mono<Completion> put(Tensor tensor) {
    return put(tensor, TransferOptions.DEFAULT);
  }

  default Mono<Completion> put(Message message) {
    return put(message, TransferOptions.DEFAULT);
  }

  default Flux<Completion> send(Publisher<Tensor> tensors) {
    return send(tensors, TransferOptions.DEFAULT);
  }

  default Flux<Completion> sendMessages(Publisher<Message> messages) {
    return sendMessages(messages, TransferOptions.DEFAULT);
  }
}
