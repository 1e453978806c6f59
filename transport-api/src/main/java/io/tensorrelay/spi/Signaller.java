package io.tensorrelay.spi;

import io.tensorrelay.tensor.Span;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// Runs copies, and writes and waits on 32-bit words, in the order of a stream. One platform thread
/// uses it, and only `close` blocks.
public interface Signaller extends AutoCloseable {

  /// A word, and the value to write or to wait for.
  record Word(Span at, int value) {}

  /// What is posted at once, in this order. A wait ends when its word minus the value is not
  /// negative.
  ///
  /// @param copy null for none
  record Step(@Nullable Call copy, List<Word> writes, List<Word> waits) {}

  /// The steps on one stream.
  interface Queue {
    /// Returns the step's ticket. Tickets rise from 1.
    long post(Step step);

    /// The highest ticket that has finished. Cheap enough to spin on.
    long finished();

    /// Throws if the device has failed. Called now and then while a ticket is open.
    default void checkHealth() {}

    /// Lets a posted step pass without its words, if the queue can, and returns whether it could.
    /// If not, the words are [forced][Signaller#force].
    default boolean skipWaits(long ticket) {
      return false;
    }

    /// Frees an idle queue, but not its stream.
    default void close() {}
  }

  /// A stream of its own.
  long stream();

  /// A queue on [#stream()] or on a stream of the caller's.
  Queue on(long stream);

  /// Starts raising a word to its value, whatever the streams are waiting for. A word that has
  /// reached the value stays as it is. Words are raised in the order of the calls.
  void force(Word word);

  /// Waits for what was forced, and frees it.
  @Override
  void close();
}
