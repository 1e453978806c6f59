package io.tensorrelay;

import reactor.core.publisher.Mono;

/// A prepared put, which waits for its peer to fetch [#offer()].
///
/// One that the application loses stays on offer until its deadline.
public interface PutOperation extends AutoCloseable {
  Offer offer();

  /// The put's one outcome, replayed to every subscriber. Subscribing and cancelling change
  /// nothing, and the tensor stays the caller's to close. It signals on the relay's callback
  /// scheduler if there is one, and otherwise on the relay's thread, or the subscriber's once the
  /// outcome is known.
  Mono<Completion> completion();

  /// Withdraws the offer if it is still open, which fails [#completion()]. Safe to repeat.
  @Override
  void close();
}
