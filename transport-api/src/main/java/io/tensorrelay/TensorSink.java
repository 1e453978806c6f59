package io.tensorrelay;

import io.tensorrelay.tensor.Tensor;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The sending side of a stream.
///
/// Publishers are cold, and signal on the relay's thread unless the relay has a callback scheduler.
/// A bad argument, and anything asked of a relay that has closed, may be signalled on the
/// subscriber's thread.
///
/// Cancelling or timing out takes effect at once, and the source may then be overwritten: the
/// receiver gets the tensor as it was, or not at all. Its memory stays leased until
/// [Tensor#released()].
public interface TensorSink {
  /// Sends a tensor on each subscription. It is leased from then on, and the caller closes it.
  Mono<Completion> put(Tensor tensor, TransferOptions options);

  /// Sends a message as a unit, leasing its tensors as `put` of a tensor does.
  Mono<Completion> put(Message message, TransferOptions options);

  /// On subscription, subscribes to `tensors`, sends each element in order, and emits its
  /// completion. It closes every element, also those that a failure or a cancel leaves unsent.
  ///
  /// Elements are requested as the receiver's demand and the credits allow, and one ahead of that.
  /// Requests are made on the relay's thread, even with a callback scheduler, so a publisher that
  /// blocks needs `subscribeOn`. A receiver that holds the stream open may withhold demand without
  /// limit, unless `options` has a timeout. If the receiver cancels, so is the publisher cancelled.
  ///
  /// Cancelling cancels the publisher and the unfinished puts. On a named stream, the publisher's
  /// completion ends this direction; its error, or a failed element, fails the stream; and
  /// cancelling cancels the stream. The default stream stays open.
  ///
  /// It asks for no more than its share of the credits, and on the host for 8 MiB or two elements,
  /// so that they stay in the cache. On a long link it asks for what has arrived in six round
  /// trips. When over eight sends to a peer hold unfinished elements, they share what eight may
  /// make ahead, down to one element each.
  ///
  /// When more streams are sending to a peer than there are credits, they wait in line. A `send`
  /// asks for its first element at once. Each time it reaches the front, it asks for one more, or
  /// for a run of small ones: up to 64 KiB, and up to a quarter of the credits. An element's
  /// timeout starts when it is emitted, so it does not count the wait in line.
  Flux<Completion> send(Publisher<Tensor> tensors, TransferOptions options);

  /// As [#send(Publisher, TransferOptions)], for messages.
  Flux<Completion> sendMessages(Publisher<Message> messages, TransferOptions options);

  /// As [#put(Tensor, TransferOptions)], but a subscriber to [TensorSource#borrow()] may get a view
  /// of this very memory, with no copy.
  ///
  /// The completion says that the receiver has the tensor, and [Tensor#released()] that it has
  /// given it back. Until then the bytes must not change, even after a cancel or a failure: the
  /// tensor's asynchronous writes wait, and the others throw.
  ///
  /// Only one contiguous pool tensor on `shm` or `cuda-ipc` is lent. It is copied as by `put`
  /// anywhere else, with services or a Python peer, and while 2,048 other offers to that peer are
  /// unanswered. If the link is lost, the lender waits until the borrower closes its view or exits.
  /// A tensor whose offer was lost with the link waits for all the borrower's views.
  default Mono<Completion> lend(Tensor tensor, TransferOptions options) {
    return put(tensor, options);
  }

  /// As [#lend(Tensor, TransferOptions)], with the default options.
  default Mono<Completion> lend(Tensor tensor) {
    return lend(tensor, TransferOptions.DEFAULT);
  }

  /// As [#put(Tensor, TransferOptions)], with the default options.
  default Mono<Completion> put(Tensor tensor) {
    return put(tensor, TransferOptions.DEFAULT);
  }

  /// As [#put(Message, TransferOptions)], with the default options.
  default Mono<Completion> put(Message message) {
    return put(message, TransferOptions.DEFAULT);
  }

  /// As [#send(Publisher, TransferOptions)], with the default options.
  default Flux<Completion> send(Publisher<Tensor> tensors) {
    return send(tensors, TransferOptions.DEFAULT);
  }

  /// As [#sendMessages(Publisher, TransferOptions)], with the default options.
  default Flux<Completion> sendMessages(Publisher<Message> messages) {
    return sendMessages(messages, TransferOptions.DEFAULT);
  }
}
